// The bytes of the 8-bit float dtypes.
#include "numeric/formats_float8.glsl"
#include "numeric/storage.glsl"

f32 decode_float8_e4m3fn(uvec4 raw) { return float8_e4m3fn_to_f32(raw.x & 0xFFu); }
f32 decode_float8_e5m2(uvec4 raw) { return float8_e5m2_to_f32(raw.x & 0xFFu); }

uvec4 encode_float8_e4m3fn(f32 x, uint overflow) { return raw_word(float8_e4m3fn_from_f32(x, overflow)); }
uvec4 encode_float8_e5m2(f32 x) { return raw_word(float8_e5m2_from_f32(x)); }
