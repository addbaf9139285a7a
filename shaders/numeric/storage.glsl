// Each dtype's bytes, to and from the type that it is computed in. Stores keep only the low bytes.
#include "numeric/types.glsl"

uvec4 raw_word(uint word) { return uvec4(word, 0u, 0u, 0u); }

bool decode_bool(uvec4 raw) { return (raw.x & 0xFFu) != 0u; }
i32 decode_uint8(uvec4 raw) { return int(raw.x & 0xFFu); }
i32 decode_int8(uvec4 raw) { return int(raw.x << 24) >> 24; }
i32 decode_uint16(uvec4 raw) { return int(raw.x & 0xFFFFu); }
i32 decode_int16(uvec4 raw) { return int(raw.x << 16) >> 16; }
u32 decode_uint32(uvec4 raw) { return raw.x; }
i32 decode_int32(uvec4 raw) { return int(raw.x); }
u64 decode_uint64(uvec4 raw) { return i64_from_bits(raw.xy); }
i64 decode_int64(uvec4 raw) { return i64_from_bits(raw.xy); }
f32 decode_float32(uvec4 raw) { return f32_from_bits(raw.x); }
f64 decode_float64(uvec4 raw) { return f64_from_bits(raw.xy); }
c64 decode_complex64(uvec4 raw) { return c64(f32_from_bits(raw.x), f32_from_bits(raw.y)); }
c128 decode_complex128(uvec4 raw) { return c128(f64_from_bits(raw.xy), f64_from_bits(raw.zw)); }

uvec4 encode_bool(bool x) { return raw_word(uint(x)); }
uvec4 encode_uint8(i32 x) { return raw_word(uint(x)); }
uvec4 encode_int8(i32 x) { return raw_word(uint(x)); }
uvec4 encode_uint16(i32 x) { return raw_word(uint(x)); }
uvec4 encode_int16(i32 x) { return raw_word(uint(x)); }
uvec4 encode_uint32(u32 x) { return raw_word(x); }
uvec4 encode_int32(i32 x) { return raw_word(uint(x)); }
uvec4 encode_uint64(u64 x) { return uvec4(i64_bits(x), 0u, 0u); }
uvec4 encode_int64(i64 x) { return uvec4(i64_bits(x), 0u, 0u); }
uvec4 encode_float32(f32 x) { return raw_word(f32_bits(x)); }
uvec4 encode_float64(f64 x) { return uvec4(f64_bits(x), 0u, 0u); }
uvec4 encode_complex64(c64 x) { return uvec4(f32_bits(x.re), f32_bits(x.im), 0u, 0u); }
uvec4 encode_complex128(c128 x) { return uvec4(f64_bits(x.re), f64_bits(x.im)); }
