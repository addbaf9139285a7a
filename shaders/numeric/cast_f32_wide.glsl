// Casts between float32 and 64-bit integers, and to uint32, which goes through int64.
#include "numeric/cast_truncate.glsl"
#include "numeric/f32_parts.glsl"

f32 f32_from_magnitude(bool negative, uvec2 magnitude) {
  uint zeros = wide_leading_zeros(magnitude) & 63u;
  uvec2 top = wide_shift_left(magnitude, zeros);
  return f32_signed(negative, f32_round_magnitude(Parts32(63 - int(zeros), top.y | min(top.x, 1u))));
}

f32 f32_from_u64(u64 a) { return f32_from_magnitude(false, i64_bits(a)); }

f32 f32_from_i64(i64 a) {
  bool negative = int(i64_bits(a).y) < 0;
  return f32_from_magnitude(negative, wide_negate_if(negative, i64_bits(a)));
}

// These two hold for normal numbers; the others truncate to zero anyway.
int f32_normal_exponent(f32 a) { return int(f32_magnitude(a) >> 23) - 127; }
uvec2 f32_normal_significand(f32 a) { return uvec2(0u, (f32_bits(a) << 8) | 0x80000000u); }

i64 i64_from_f32(f32 a) {
  return i64_from_bits(truncate_signed(f32_signbit(a), f32_normal_exponent(a), f32_normal_significand(a)));
}

u64 u64_from_f32(f32 a) {
  return i64_from_bits(
      truncate_unsigned(f32_signbit(a), f32_normal_exponent(a), f32_normal_significand(a), f32_isnan(a)));
}

u32 u32_from_f32(f32 a) { return i64_bits(i64_from_f32(a)).x; }
