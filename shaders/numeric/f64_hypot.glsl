// hypot. Extended exponents cannot overflow, so it needs no scaling.
#include "numeric/extended.glsl"

f64 f64_hypot(f64 x, f64 y) {
  uvec2 a = f64_bits(x), b = f64_bits(y);
  Parts root = ext_sqrt(ext_add(ext_square(ext_from_bits(a)), ext_square(ext_from_bits(b))));
  uvec2 special = bits_select(soft_is_infinite(a) || soft_is_infinite(b), SOFT_INFINITY, SOFT_NAN);
  return ext_result(root, !soft_is_finite(a) || !soft_is_finite(b), special);
}
