// Casts between float64 and bool or the integers.
#include "numeric/cast_truncate.glsl"
#include "numeric/soft_parts.glsl"

bool bool_from_f64(f64 a) { return !soft_is_zero(f64_bits(a)); }

f64 f64_from_bool(bool a) { return f64_from_bits(uvec2(0u, mix(0u, 0x3FF00000u, a))); }

f64 f64_from_word(bool negative, uint magnitude) {
  int exponent = findMSB(magnitude | 1u);
  uint top = magnitude << (31 - exponent);
  uint high = mix((top >> 11) + (uint(exponent + 1022) << 20), 0u, magnitude == 0u);
  return f64_from_bits(uvec2(top << 21, high | mix(0u, SOFT_SIGN, negative)));
}

f64 f64_from_u32(u32 a) { return f64_from_word(false, a); }
f64 f64_from_i32(i32 a) { return f64_from_word(a < 0, mix(uint(a), 0u - uint(a), a < 0)); }

f64 f64_from_magnitude(bool negative, uvec2 magnitude) {
  Parts parts = soft_normalize(negative, 63, magnitude);
  uvec2 bits = soft_pack(parts.exponent + 1022, soft_shift_sticky(parts.significand, 1u));
  return f64_from_bits(
      uvec2(bits.x, mix(bits.y, 0u, wide_is_zero(magnitude)) | mix(0u, SOFT_SIGN, negative)));
}

f64 f64_from_u64(u64 a) { return f64_from_magnitude(false, i64_bits(a)); }

f64 f64_from_i64(i64 a) {
  bool negative = int(i64_bits(a).y) < 0;
  return f64_from_magnitude(negative, wide_negate_if(negative, i64_bits(a)));
}

// Holds for normal numbers; the others truncate to zero anyway.
Parts soft_unpack_normal(uvec2 a) {
  return Parts(soft_is_negative(a), soft_field(a) - 1023, wide_shift_left(uvec2(a.x, a.y | 0x100000u), 11u));
}

i64 i64_from_f64(f64 a) {
  Parts parts = soft_unpack_normal(f64_bits(a));
  return i64_from_bits(truncate_signed(parts.negative, parts.exponent, parts.significand));
}

u64 u64_from_f64(f64 a) {
  Parts parts = soft_unpack_normal(f64_bits(a));
  return i64_from_bits(
      truncate_unsigned(parts.negative, parts.exponent, parts.significand, soft_is_nan(f64_bits(a))));
}

u32 u32_from_f64(f64 a) { return i64_bits(i64_from_f64(a)).x; }

// NaN and values out of range give the lowest integer, as on x86-64.
i32 i32_from_f64(f64 a) {
  Parts parts = soft_unpack_normal(f64_bits(a));
  uint magnitude = mix(parts.significand.y >> ((31 - parts.exponent) & 31), 0u, parts.exponent < 0);
  return int(mix(mix(magnitude, 0u - magnitude, parts.negative), 0x80000000u, parts.exponent >= 31));
}
