// float32 sine, cosine and tangent, for arguments of any size.
#include "numeric/f32_divide.glsl"
#include "numeric/tables/f32_trig.glsl"
#include "numeric/wide.glsl"

// The 96 bits of 2 / pi that matter for a number with this exponent field, from 126 up. Earlier
// ones only add whole turns.
uvec3 f32_two_over_pi_window(uint field) {
  uint start = field - 120u;
  uint word = start >> 5;
  const uvec3 HIGH = F32_TWO_OVER_PI_HIGH;
  const uvec3 LOW = F32_TWO_OVER_PI_LOW;
  uvec4 words = mix(uvec4(0u, HIGH), uvec4(HIGH, LOW.x), bvec4(word >= 1u));
  words = mix(words, uvec4(HIGH.yz, LOW.xy), bvec4(word >= 2u));
  words = mix(words, uvec4(HIGH.z, LOW), bvec4(word >= 3u));
  words = mix(words, uvec4(LOW, F32_TWO_OVER_PI_LAST), bvec4(word >= 4u));
  return (words.xyz << (start & 31u)) | ((words.yzw >> 1) >> (~start & 31u));
}

// |a| = quadrant * pi / 2 + rest, where the rest is a sum of two floats (Payne and Hanek's method).
vec2 f32_trig_reduce(f32 a, out uint quadrant) {
  uint magnitude = f32_magnitude(a);
  uint significand = (magnitude & 0x7FFFFFu) | 0x800000u;
  uvec3 window = f32_two_over_pi_window(magnitude >> 23);
  uvec2 turns = wide_add(wide_product(significand, window.y),
                         uvec2(wide_product(significand, window.z).y, significand * window.x));
  bool negative = (turns.y & 0x20000000u) != 0u;
  uvec2 fraction = wide_negate_if(negative, wide_shift_left(turns, 2u));
  // No float32 is within 2^-31 of a multiple of pi / 2, so the high word is never zero.
  int zeros = 31 - findMSB(fraction.y | 1u);
  uint top = (fraction.y << zeros) | ((fraction.x >> 1) >> (31 - zeros));
  int radians = int(wide_product(top, F32_HALF_PI_FIXED).y);
  int high = (radians + 32) & ~63;  // 24 bits
  vec2 rest = vec2(high, radians - high) * f32_signed(negative, uint(127 - 29 - zeros) << 23);

  bool small = magnitude < f32_bits(0.785398);
  quadrant = mix((turns.y >> 30) + uint(negative), 0u, small);
  return mix(rest, vec2(f32_abs(a), 0.0), bvec2(small));
}

// The sine, then the cosine.
vec2 f32_sincos(f32 a) {
  uint quadrant;
  vec2 rest = f32_trig_reduce(a, quadrant);
  f32 square = rest.x * rest.x;
  f32 sine_tail = square * (rest.x * f32_sin_series(square) - 0.5 * rest.y) + rest.y;
  f32 cosine_tail = square * square * f32_cos_series(square) - rest.x * rest.y;
  precise f32 head = 1.0 - 0.5 * square;
  precise vec2 both = vec2(rest.x + sine_tail, head + (((1.0 - head) - 0.5 * square) + cosine_tail));
  both.x = mix(both.x, f32_abs(a), f32_magnitude(a) < f32_bits(1e-5));

  uvec2 bits = floatBitsToUint(mix(both, both.yx, bvec2((quadrant & 1u) != 0u)));
  bits ^= uvec2((quadrant << 30) ^ f32_bits(a), (quadrant + 1u) << 30) & F32_SIGN;
  return uintBitsToFloat(mix(uvec2(F32_NAN), bits, bvec2(f32_isfinite(a))));
}

f32 f32_sin(f32 a) { return f32_sincos(a).x; }

f32 f32_cos(f32 a) { return f32_sincos(a).y; }

f32 f32_tan(f32 a) {
  vec2 both = f32_sincos(a);
  return mix(f32_div(both.x, both.y), a, f32_magnitude(a) < f32_bits(1e-5));
}
