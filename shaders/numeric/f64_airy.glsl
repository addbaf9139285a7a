// The Airy function Ai. Away from zero it decays, or oscillates, in zeta = 2/3 |x|^(3/2).
#include "numeric/extended_exp.glsl"
#include "numeric/extended_sin.glsl"
#include "numeric/tables/f64_airy.glsl"

f64 f64_airy_ai(f64 argument) {
  uvec2 bits = f64_bits(argument);
  Parts x = ext_from_bits(bits), root = ext_sqrt(x), value;
  Parts zeta = ext_mul(ext_mul(ext_abs(x), root), ext_div(EXT_TWO, EXT_THREE));
  if (zeta.exponent < 1) {
    uvec2 u = ext_to_fraction(ext_mul(x, ext_scale(ext_from_int(15), -5)));
    value = ext_from_fixed(x.negative ? fixed_airy_left(u) : fixed_airy_right(u));
  } else {
    Octave octave = octave_of(zeta);
    if (x.negative) {
      Angle angle = angle_shifted(angle_from_radians(zeta), fixed_airy_phase(octave));
      value = ext_mul(ext_from_fixed(fixed_airy_modulus(octave)), ext_sin(angle, true));
    } else {
      value = ext_mul(ext_from_fixed(fixed_airy_decay(octave)), ext_exp(ext_negate(zeta)));
    }
    value = ext_div(value, ext_sqrt(root));
  }
  return ext_result(value, !soft_is_finite(bits), SOFT_NAN);
}
