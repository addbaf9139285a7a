// exp, exp2 and expm1.
#include "numeric/extended_exp.glsl"
#include "numeric/native_exp.glsl"

#if NATIVE_FLOAT64
f64 f64_exp(f64 x) {
  return native_keep_nan(x, native_power_value(native_power_of_e(native_limit(x, 1000.0lf))));
}

f64 f64_exp2(f64 x) {
  double limited = native_limit(x, 2000.0lf);
  int whole = native_nearest(limited);
  precise double head = (limited - double(whole)) * (LN2.x + LN2.y);
  return native_keep_nan(x, native_power_value(native_power(whole, head, 0.0lf)));
}

f64 f64_expm1(f64 x) {
  NativePower power = native_power_of_e(max(native_limit(x, 710.0lf), -40.0lf));
  precise double significand = (1.0lf - native_two_to(-min(power.whole, 100)) + power.head) + power.tail;
  precise double result = significand * native_two_to(power.whole - 1) * 2.0lf;
  return native_keep_tiny_and_nan(x, result);
}
#else
f64 f64_exp(f64 x) { return ext_result(ext_exp(ext_from_bits(x)), soft_is_nan(x), x); }

f64 f64_exp2(f64 x) { return ext_result(ext_exp2(quad_from(ext_from_bits(x))), soft_is_nan(x), x); }

f64 f64_expm1(f64 x) { return ext_result(ext_expm1(ext_from_bits(x)), soft_is_nan(x), x); }
#endif
