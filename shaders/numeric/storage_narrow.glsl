// The bytes of the float dtypes that are computed in float32.
#include "numeric/formats.glsl"
#include "numeric/storage.glsl"

f32 decode_float16(uvec4 raw) { return half_to_f32(raw.x & 0xFFFFu); }
f32 decode_bfloat16(uvec4 raw) { return bfloat16_to_f32(raw.x & 0xFFFFu); }
c64 decode_complex32(uvec4 raw) { return c64(half_to_f32(raw.x & 0xFFFFu), half_to_f32(raw.x >> 16)); }

uvec4 encode_float16(f32 x) { return raw_word(half_from_f32(x)); }
uvec4 encode_bfloat16(f32 x) { return raw_word(bfloat16_from_f32(x)); }
uvec4 encode_complex32(c64 x) { return raw_word(half_from_f32(x.re) | (half_from_f32(x.im) << 16)); }
