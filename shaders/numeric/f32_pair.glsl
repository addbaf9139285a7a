// Numbers held as the sum of two float32, for the few steps that need about 40 bits.
#include "numeric/f32_arithmetic.glsl"

vec2 pair_sum(f32 a, f32 b) {
  precise f32 sum = a + b;
  return vec2(sum, f32_add_error(a, b));
}

vec2 pair_product(f32 a, f32 b) {
  precise f32 product = a * b;
#if FUSED_FMA_32
  precise f32 error = fma(a, b, -product);
#else
  // Halves of 12 bits multiply exactly.
  vec2 high = uintBitsToFloat(floatBitsToUint(vec2(a, b)) & 0xFFFFF000u);
  precise vec2 low = vec2(a, b) - high;
  precise f32 error = (((high.x * high.y - product) + high.x * low.y) + low.x * high.y) + low.x * low.y;
#endif
  return vec2(product, error);
}

vec2 pair_add(vec2 a, vec2 b) {
  vec2 sum = pair_sum(a.x, b.x);
  precise f32 rest = sum.y + (a.y + b.y);
  precise f32 high = sum.x + rest;
  precise f32 low = (sum.x - high) + rest;
  return vec2(high, low);
}

vec2 pair_mul(vec2 a, vec2 b) {
  vec2 product = pair_product(a.x, b.x);
  return vec2(product.x, product.y + (a.x * b.y + a.y * b.x));
}

// For a divisor of moderate size.
vec2 pair_div(f32 a, vec2 b) {
  f32 inverse = 1.0 / b.x;
  precise f32 quotient = a * inverse;
  vec2 product = pair_product(quotient, b.x);
  precise f32 rest = (((a - product.x) - product.y) - quotient * b.y) * inverse;
  return vec2(quotient, rest);
}
