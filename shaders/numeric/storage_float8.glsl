// The bytes of the 8-bit float dtypes.
#include "numeric/formats_float8.glsl"
#include "numeric/storage.glsl"

f32 decode_float8_e4m3fn(uvec4 raw) { return float8_e4m3fn_to_f32(raw.x & 0xFFu); }
f32 decode_float8_e5m2(uvec4 raw) { return float8_e5m2_to_f32(raw.x & 0xFFu); }
f32 decode_float8_e4m3fnuz(uvec4 raw) { return float8_fnuz_to_f32(raw.x & 0xFFu, 3, 8); }
f32 decode_float8_e5m2fnuz(uvec4 raw) { return float8_fnuz_to_f32(raw.x & 0xFFu, 2, 16); }
f32 decode_float8_e8m0fnu(uvec4 raw) { return float8_e8m0fnu_to_f32(raw.x & 0xFFu); }

uvec4 encode_float8_e4m3fn(f32 x, uint overflow) { return raw_word(float8_e4m3fn_from_f32(x, overflow)); }
uvec4 encode_float8_e5m2(f32 x) { return raw_word(float8_e5m2_from_f32(x)); }
uvec4 encode_float8_e4m3fnuz(f32 x) { return raw_word(float8_fnuz_from_f32(x, 3, 8)); }
uvec4 encode_float8_e5m2fnuz(f32 x) { return raw_word(float8_fnuz_from_f32(x, 2, 16)); }
uvec4 encode_float8_e8m0fnu(f32 x, uint second) { return raw_word(float8_e8m0fnu_from_f32(x, second)); }
