// sinh, cosh and tanh.
#include "numeric/extended_exp.glsl"
#include "numeric/f64_divide.glsl"
#include "numeric/native_exp.glsl"

f64 f64_sinh(f64 x) {
  uvec2 bits = f64_bits(x);
  Parts u = ext_expm1(ext_from_bits(soft_abs(bits)));
  Parts value = ext_scale(ext_add(u, ext_div(u, ext_add(u, EXT_ONE))), -1);
  return ext_result(ext_with_sign(value, soft_is_negative(bits)), soft_is_nan(bits), bits);
}

f64 f64_cosh(f64 x) {
  uvec2 bits = f64_bits(x);
  Parts power = ext_exp(ext_from_bits(soft_abs(bits)));
  return ext_result(ext_scale(ext_add(power, ext_div(EXT_ONE, power)), -1), soft_is_nan(bits), bits);
}

#if NATIVE_FLOAT64
f64 f64_tanh(f64 x) {
  double a = native_limit(native_abs(x), 20.0lf);
  precise double result;
  if (a < 0.75lf) {
    result = a + a * (a * a * native_tanh_tail(a * a));
  } else {
    result = 1.0lf - f64_div(2.0lf, native_exp_moderate(2.0lf * a) + 1.0lf);
  }
  return native_keep_tiny_and_nan(x, native_negate_if(soft_is_negative(f64_bits(x)), result));
}
#else
f64 f64_tanh(f64 x) {
  Parts u = ext_expm1(ext_scale(ext_from_bits(soft_abs(x)), 1));
  return ext_result(ext_with_sign(ext_div(u, ext_add(u, EXT_TWO)), soft_is_negative(x)), soft_is_nan(x), x);
}
#endif
