// The bytes of the float dtypes that are computed in float32.
#include "numeric/formats.glsl"
#include "numeric/storage.glsl"

f32 decode_float16(uvec4 raw) { return half_to_f32(raw.x & 0xFFFFu); }
f32 decode_bfloat16(uvec4 raw) { return bfloat16_to_f32(raw.x & 0xFFFFu); }
// One instruction for either half of a word, where lane_of and decode_bfloat16 take two for the upper.
f32 bfloat16_lane(uvec4 pack, int lane) {
  uint word = pack[lane >> 1];
  return f32_from_bits((lane & 1) == 0 ? word << 16 : word & 0xFFFF0000u);
}
c64 decode_complex32(uvec4 raw) { return c64(half_to_f32(raw.x & 0xFFFFu), half_to_f32(raw.x >> 16)); }

uvec4 encode_float16(f32 x) { return raw_word(half_from_f32(x)); }
uvec4 encode_bfloat16(f32 x) { return raw_word(bfloat16_from_f32(x)); }
uvec4 encode_complex32(c64 x) { return raw_word(half_from_f32(x.re) | (half_from_f32(x.im) << 16)); }
