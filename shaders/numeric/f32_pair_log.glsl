// The natural logarithm of a float32's magnitude, to 34 bits.
#include "numeric/f32_log.glsl"
#include "numeric/f32_pair.glsl"
#include "numeric/tables/f32_pair_log.glsl"

// For finite numbers other than zero. log(m) = 2 * atanh(s), where s = (m - 1) / (m + 1).
vec2 pair_log(f32 a) {
  f32 power;
  f32 reduced = f32_log_reduce(a, power);
  vec2 s = pair_div(reduced - 1.0, pair_sum(reduced, 1.0));
  vec2 square = pair_mul(s, s);
  vec2 factor = vec2(F32_THIRD.x, F32_THIRD.y + square.x * f32_pair_log_series(square.x));
  vec2 atanh_s = pair_add(s, pair_mul(pair_mul(square, s), factor));
  return pair_add(pair_mul(vec2(power, 0.0), F32_LN2), 2.0 * atanh_s);
}
