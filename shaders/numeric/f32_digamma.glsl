// The float32 digamma function. Its terms cancel for negative arguments, so they are pairs.
#include "numeric/f32_divide.glsl"
#include "numeric/f32_pair_log.glsl"
#include "numeric/tables/f32_digamma.glsl"

// digamma(a), or digamma(a + 1) = digamma(a) + 1 / a if `next`, for positive a.
vec2 pair_digamma(f32 a, bool next) {
  f32 inverse = f32_div(1.0, a);
  if (a >= 2.0) {
    f32 rest = inverse * (mix(-0.5, 0.5, next) + inverse * f32_digamma_tail_series(inverse * inverse));
    return pair_add(pair_log(a), vec2(rest, 0.0));
  }
  f32 raised = float(a < 1.0);
  precise f32 distance = (a - (F32_DIGAMMA_ZERO.x - raised)) - F32_DIGAMMA_ZERO.y;
  return pair_sum(distance * f32_digamma_series(a - (1.5 - raised)), (float(next) - raised) * inverse);
}

f32 f32_digamma(f32 a) {
  if (f32_magnitude(a) < f32_bits(1e-10)) return f32_div_gradual(-1.0, a);
  vec2 result = pair_digamma(abs(a), a < 0.0);
  if (a < 0.0) {
    // digamma(a) = digamma(1 - a) - pi * cot(pi * a)
    precise f32 offset = roundEven(a) - a;
    vec2 smooth_part = pair_sum(-4.0 * offset, offset * f32_cotangent_series(offset * offset));
    result = pair_add(result, pair_add(pair_div(1.0, vec2(offset, 0.0)), smooth_part));
    result.x = mix(result.x, f32_from_bits(F32_NAN), offset == 0.0);
  }
  return mix(mix(a, f32_from_bits(F32_NAN), f32_signbit(a)), result.x, f32_isfinite(a));
}
