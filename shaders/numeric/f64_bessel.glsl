// Bessel functions of orders 0 and 1. Below 2 they share two power series in z = (x / 2)^2, or in -z for J
// and Y. From there on, each is its asymptotic form times a fitted factor.
#include "numeric/extended_exp.glsl"
#include "numeric/extended_log.glsl"
#include "numeric/extended_sin.glsl"
#include "numeric/tables/f64_bessel_i.glsl"
#include "numeric/tables/f64_bessel_k.glsl"
#include "numeric/tables/f64_bessel_series.glsl"
#include "numeric/tables/f64_bessel_waves.glsl"

uvec2 bessel_series_argument(Parts x, bool modified) {
  return ext_to_fraction(ext_add(EXT_HALF, ext_with_sign(ext_scale(ext_square(x), -3), !modified)));
}

// (x / 2)^order times a series, which the table holds halved.
Parts bessel_series_value(Parts x, int order, uvec2 series) {
  return ext_mul(order == 0 ? EXT_TWO : x, ext_from_signed(series, 62));
}

// I if modified, else J.
Parts bessel_first_kind_near(Parts x, int order, bool modified) {
  uvec2 u = bessel_series_argument(x, modified);
  return bessel_series_value(x, order, order == 0 ? fixed_bessel_series0(u) : fixed_bessel_series1(u));
}

// K if modified, else Y.
Parts bessel_second_kind_near(Parts x, int order, bool modified) {
  uvec2 u = bessel_series_argument(x, modified);
  Parts logarithm = ext_add(ext_log(ext_scale(x, -1)), EXT_EULER);
  Parts harmonic =
      bessel_series_value(x, order, order == 0 ? fixed_bessel_harmonic0(u) : fixed_bessel_harmonic1(u));
  Parts sum = ext_sub(ext_mul(logarithm, bessel_first_kind_near(x, order, modified)), harmonic);
  if (order == 1) sum = ext_add(sum, ext_div(ext_with_sign(EXT_ONE, !modified), x));
  if (!modified) return ext_mul(sum, EXT_TWO_OVER_PI);
  return order == 0 ? ext_negate(sum) : sum;
}

Parts over_root(uvec2 fitted, Parts x) { return ext_div(ext_from_fixed(fitted), ext_sqrt(x)); }

// J if `cosine` is set, else Y.
Parts bessel_wave(Parts x, int order, bool cosine) {
  Octave octave = octave_of(x);
  uvec2 modulus = order == 0 ? fixed_bessel_modulus0(octave) : fixed_bessel_modulus1(octave);
  uvec2 phase = order == 0 ? fixed_bessel_phase0(octave) : fixed_bessel_phase1(octave);
  return ext_mul(over_root(modulus, x), ext_sin(angle_shifted(angle_from_radians(x), phase), cosine));
}

// The second kind has a pole at zero and no real value below it.
f64 bessel_second_kind_result(Parts value, uvec2 x, bool modified) {
  uvec2 special = bits_select(modified && x == SOFT_INFINITY, WIDE_ZERO, SOFT_NAN);
  special = bits_select(soft_is_zero(x), bits_with_sign(SOFT_INFINITY, !modified), special);
  return ext_result(value, soft_is_zero(x) || x.y >= SOFT_INFINITY.y, special);
}

f64 bessel_j(uvec2 bits, int order) {
  Parts x = ext_from_bits(soft_abs(bits));
  Parts value = x.exponent < 1 ? bessel_first_kind_near(x, order, false) : bessel_wave(x, order, true);
  if (order == 1 && soft_is_negative(bits)) value = ext_negate(value);
  return ext_result(value, !soft_is_finite(bits), SOFT_NAN);
}

f64 bessel_y(uvec2 bits, int order) {
  Parts x = ext_from_bits(bits);
  Parts value = x.exponent < 1 ? bessel_second_kind_near(x, order, false) : bessel_wave(x, order, false);
  return bessel_second_kind_result(value, bits, false);
}

// Times exp(-|x|) if scaled. Unscaled, an infinity gives NaN, as on the CPU.
f64 bessel_i(uvec2 bits, int order, bool scaled) {
  Parts x = ext_from_bits(soft_abs(bits)), value;
  bool near = x.exponent < 1;
  if (near) {
    value = bessel_first_kind_near(x, order, true);
  } else {
    value = over_root(order == 0 ? fixed_bessel_i0(octave_of(x)) : fixed_bessel_i1(octave_of(x)), x);
  }
  if (near == scaled) value = ext_mul(value, ext_exp(ext_with_sign(x, scaled)));
  value.negative = order == 1 && soft_is_negative(bits);
  bool vanishes = scaled && soft_is_infinite(bits);
  return ext_result(value, !soft_is_finite(bits),
                    vanishes ? bits_with_sign(WIDE_ZERO, value.negative) : SOFT_NAN);
}

// Times exp(x) if scaled.
f64 bessel_k(uvec2 bits, int order, bool scaled) {
  Parts x = ext_from_bits(bits), value;
  bool near = x.exponent < 1;
  if (near) {
    value = bessel_second_kind_near(x, order, true);
  } else {
    value = over_root(order == 0 ? fixed_bessel_k0(octave_of(x)) : fixed_bessel_k1(octave_of(x)), x);
  }
  if (near == scaled) value = ext_mul(value, ext_exp(ext_with_sign(x, !scaled)));
  return bessel_second_kind_result(value, bits, true);
}

f64 f64_bessel_j0(f64 x) { return bessel_j(f64_bits(x), 0); }
f64 f64_bessel_j1(f64 x) { return bessel_j(f64_bits(x), 1); }
f64 f64_bessel_y0(f64 x) { return bessel_y(f64_bits(x), 0); }
f64 f64_bessel_y1(f64 x) { return bessel_y(f64_bits(x), 1); }
f64 f64_bessel_i0(f64 x) { return bessel_i(f64_bits(x), 0, false); }
f64 f64_bessel_i1(f64 x) { return bessel_i(f64_bits(x), 1, false); }
f64 f64_bessel_i0e(f64 x) { return bessel_i(f64_bits(x), 0, true); }
f64 f64_bessel_i1e(f64 x) { return bessel_i(f64_bits(x), 1, true); }
f64 f64_bessel_k0(f64 x) { return bessel_k(f64_bits(x), 0, false); }
f64 f64_bessel_k1(f64 x) { return bessel_k(f64_bits(x), 1, false); }
f64 f64_bessel_k0e(f64 x) { return bessel_k(f64_bits(x), 0, true); }
f64 f64_bessel_k1e(f64 x) { return bessel_k(f64_bits(x), 1, true); }
