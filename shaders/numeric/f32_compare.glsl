// float32 comparisons in integer arithmetic, which is right for subnormals and NaN on any driver.
#include "numeric/f32_sign.glsl"

// An integer in the same order as the number. Both zeros give 0.
int f32_rank(f32 a) {
  int magnitude = int(f32_magnitude(a));
  return mix(magnitude, -magnitude, f32_signbit(a));
}

bool f32_unordered(f32 a, f32 b) { return max(f32_magnitude(a), f32_magnitude(b)) > F32_INFINITY; }

bool f32_eq(f32 a, f32 b) { return mix(f32_rank(a) == f32_rank(b), false, f32_isnan(b)); }
bool f32_lt(f32 a, f32 b) { return mix(f32_rank(a) < f32_rank(b), false, f32_unordered(a, b)); }
bool f32_le(f32 a, f32 b) { return mix(f32_rank(a) <= f32_rank(b), false, f32_unordered(a, b)); }

f32 f32_maximum(f32 a, f32 b) {
  return mix(a, b, mix(f32_rank(a) < f32_rank(b), f32_isnan(b), f32_unordered(a, b)));
}

f32 f32_minimum(f32 a, f32 b) {
  return mix(a, b, mix(f32_rank(b) < f32_rank(a), f32_isnan(b), f32_unordered(a, b)));
}

f32 f32_nextafter(f32 a, f32 b) {
  bool upward = f32_rank(a) < f32_rank(b);
  uint next = f32_bits(a) + mix(1u, ~0u, upward == f32_signbit(a));
  next = mix(next, (f32_bits(b) & F32_SIGN) | 1u, f32_magnitude(a) == 0u);
  next = mix(next, f32_bits(b), f32_rank(a) == f32_rank(b));
  return f32_from_bits(mix(next, F32_NAN, f32_unordered(a, b)));
}
