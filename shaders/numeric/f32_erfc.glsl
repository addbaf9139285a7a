// The complement and the inverse of the float32 error function.
#include "numeric/f32_divide.glsl"
#include "numeric/f32_erf.glsl"
#include "numeric/f32_log.glsl"
#include "numeric/f32_pair.glsl"
#include "numeric/tables/f32_erfinv.glsl"

f32 f32_erfc(f32 a) {
  f32 magnitude = min(abs(a), 10.1);
  vec2 square = pair_product(magnitude, magnitude);
  f32 smooth_part = f32_erfc_series((magnitude - 2.0) / (magnitude + 2.0));
  vec2 exponent = pair_sum(-square.x, smooth_part);
  int power;
  precise f32 rest = f32_exp_reduce(exponent.x, power) + (exponent.y - square.y);
  f32 tail = f32_scale_positive(f32_div(1.0 + f32_expm1_reduced(rest), 1.0 + 2.0 * magnitude), power);
  f32 near_zero = 1.0 - a * f32_erf_series(a * a);
  return f32_keep_nan(mix(mix(tail, 2.0 - tail, a < 0.0), near_zero, magnitude < 0.5), a);
}

f32 f32_erfinv(f32 a) {
  precise f32 complement = (1.0 - a) * (1.0 + a);
  f32 w = -f32_log(complement);
  f32 factor = mix(f32_erfinv_tail_series(f32_sqrt(w) - 3.0), f32_erfinv_series(w), w < 4.0);
  uint special = mix(F32_NAN, f32_bits(a) | F32_INFINITY, f32_magnitude(a) == f32_bits(1.0));
  return mix(f32_from_bits(special), f32_mul_gradual(a, factor), f32_magnitude(a) < f32_bits(1.0));
}
