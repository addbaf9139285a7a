// The logarithm of the float32 gamma function's magnitude. Its terms cancel, so they are pairs.
#include "numeric/f32_pair_log.glsl"
#include "numeric/tables/f32_lgamma.glsl"

// For a above -1/2. All ranges share one logarithm.
vec2 pair_lgamma(f32 a) {
  f32 whole = roundEven(a);
  precise f32 offset = a - whole;
  vec2 product = vec2(1.0, 0.0);
  [[dont_unroll]] for (f32 factor = mix(a - 1.0, 0.0, a >= 8.0); factor >= 1.5; factor -= 1.0) {
    product = pair_mul(product, vec2(factor, 0.0));
  }
  // The loop steps down to [1.5, 2.5), also from a tie that rounded the other way.
  offset = mix(offset, -0.5, offset == 0.5 && whole > 1.0);

  bool large = a >= 8.0;
  bool small = whole == 0.0;
  vec2 logarithm = pair_log(mix(product.x, a, large || small));
  logarithm.y += product.y / product.x;
  if (large) {
    f32 rest = F32_STIRLING + f32_stirling_series(1.0 / (a * a)) / a;
    return pair_add(pair_mul(pair_sum(a, -0.5), pair_add(logarithm, vec2(-1.0, 0.0))), vec2(rest, 0.0));
  }
  f32 rest = offset * mix(f32_lgamma_two_series(offset), f32_lgamma_one_series(offset), whole <= 1.0);
  return pair_add(mix(logarithm, -logarithm, bvec2(small)), vec2(rest, 0.0));
}

f32 f32_lgamma(f32 a) {
  bool reflected = a <= -0.5;
  vec2 result = pair_lgamma(mix(a, -a, reflected));
  bool pole = f32_magnitude(a) == 0u;
  if (reflected) {
    // gamma(a) * gamma(-a) = -pi / (a * sin(pi * a))
    precise f32 offset = a - roundEven(a);
    vec2 sine = pair_sum(offset, offset * (offset * offset * f32_sinc_series(offset * offset)));
    vec2 product = pair_mul(sine, vec2(a, 0.0));
    result = -pair_add(result, pair_log(product.x) + vec2(0.0, product.y / product.x));
    pole = offset == 0.0;
  }
  // An overflow turns a pair into NaN.
  bool infinite = any(bvec3(pole, f32_isinf(a), f32_isnan(result.x)));
  return f32_keep_nan(mix(result.x, f32_from_bits(F32_INFINITY), infinite), a);
}
