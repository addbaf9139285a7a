// Casts between float32 and bool or 32-bit integers.
#include "numeric/f32_sign.glsl"

bool bool_from_f32(f32 a) { return f32_magnitude(a) != 0u; }

f32 f32_from_bool(bool a) { return float(a); }

// Both halves convert exactly, so only their sum rounds. Drivers' own conversions may truncate.
f32 f32_from_i32(i32 a) { return float(a >> 16) * 65536.0 + float(a & 0xFFFF); }
f32 f32_from_u32(u32 a) { return float(int(a >> 16)) * 65536.0 + float(int(a & 0xFFFFu)); }

// NaN and values out of range give the lowest integer, as on x86-64.
i32 i32_from_f32(f32 a) {
  bool fits = f32_magnitude(a) < f32_bits(2147483648.0);
  return mix(int(0x80000000u), int(mix(0.0, a, fits)), fits);
}
