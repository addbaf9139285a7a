// The length of a float32 vector, without overflow or underflow on the way.
#include "numeric/f32_divide.glsl"

f32 f32_hypot(f32 a, f32 b) {
  uint larger = max(f32_magnitude(a), f32_magnitude(b));
  int power = int(larger >> 23) - 127;
  f32 x = f32_ldexp(a, -power);
  f32 y = f32_ldexp(b, -power);
  f32 result = f32_ldexp(f32_sqrt(x * x + y * y), power);
  return mix(result, f32_from_bits(F32_INFINITY), any(bvec2(f32_isinf(a), f32_isinf(b))));
}
