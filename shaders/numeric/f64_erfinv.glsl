// erfinv, by polynomials in w = -log(1 - x^2), which is at most 36.1.
#include "numeric/extended_log.glsl"
#include "numeric/tables/f64_erfinv.glsl"

f64 f64_erfinv(f64 x) {
  uvec2 bits = f64_bits(x);
  Parts a = ext_from_bits(soft_abs(bits));
  Parts w = ext_abs(ext_log(ext_mul(ext_sub(EXT_ONE, a), ext_add(EXT_ONE, a)))), slope;
  if (w.exponent < 2) {
    slope = ext_from_fixed(fixed_erfinv_center(ext_to_fraction(ext_scale(w, -2))));
  } else {
    Parts v = ext_sqrt(w);
    uvec2 u = wide_shift_left(v.significand, 1u);
    slope = ext_mul(v, ext_from_fixed(v.exponent < 2 ? fixed_erfinv_near(u) : fixed_erfinv_far(u)));
  }
  return ext_result_between_poles(ext_mul(a, slope), bits);
}
