// asinh, acosh and atanh, each through log1p so that nothing cancels near its zero.
#include "numeric/extended_log.glsl"

f64 f64_asinh(f64 x) {
  uvec2 bits = f64_bits(x);
  Parts a = ext_from_bits(soft_abs(bits)), square = ext_square(a);
  Parts excess = ext_div(square, ext_add(EXT_ONE, ext_sqrt(ext_add(EXT_ONE, square))));
  return ext_result(ext_with_sign(ext_log1p(ext_add(a, excess)), soft_is_negative(bits)),
                    !soft_is_finite(bits), bits);
}

f64 f64_acosh(f64 x) {
  uvec2 bits = f64_bits(x);
  Parts t = ext_sub(ext_from_bits(bits), EXT_ONE);
  Parts value = ext_log1p(ext_add(t, ext_sqrt(ext_mul(t, ext_add(t, EXT_TWO)))));
  bool below_one = int(bits.y) < int(ONE_BITS.y);
  return ext_result(value, below_one || !soft_is_finite(bits), bits_select(below_one, SOFT_NAN, bits));
}

f64 f64_atanh(f64 x) {
  uvec2 bits = f64_bits(x);
  Parts a = ext_from_bits(soft_abs(bits));
  Parts value = ext_scale(ext_log1p(ext_div(ext_scale(a, 1), ext_sub(EXT_ONE, a))), -1);
  return ext_result_between_poles(value, bits);
}
