// The logarithm of the normal distribution function.
#include "numeric/extended_log.glsl"
#include "numeric/f64_erf.glsl"

f64 f64_log_ndtr(f64 x) {
  uvec2 bits = f64_bits(x);
  Parts a = ext_from_bits(bits), minus_half_a = ext_negate(ext_scale(a, -1));
  Parts scaled_tail = ext_scale(ext_erfcx(ext_mul(a, EXT_SQRT_HALF)), -1);
  LogArgument argument = log_argument(scaled_tail);
  if (!a.negative)
    argument = log1p_argument(ext_negate(ext_mul(scaled_tail, ext_exp_product(minus_half_a, a))));
  Parts value = ext_add(log_value(argument), ext_select(a.negative, ext_mul(minus_half_a, a), EXT_ZERO));
  return ext_result(ext_with_sign(value, true), soft_is_nan(bits), bits);
}
