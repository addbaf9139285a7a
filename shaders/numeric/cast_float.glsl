// Casts between float32 and float64, on the bits so that subnormals survive.
#include "numeric/f32_parts.glsl"
#include "numeric/soft_parts.glsl"

f64 f64_from_f32(f32 a) {
  Parts32 parts = f32_unpack(a);
  uint field_minus_one = mix(2046u, uint(parts.exponent + 1022), f32_isfinite(a));
  uint high = mix((parts.significand >> 11) + (field_minus_one << 20), 0u, parts.significand == 0u);
  return f64_from_bits(uvec2(parts.significand << 21, high | (f32_bits(a) & F32_SIGN)));
}

f32 f32_from_f64(f64 a) {
  uvec2 bits = f64_bits(a);
  uint significand = 0x80000000u | (bits.y << 11) | (bits.x >> 21) | min(bits.x << 11, 1u);
  uint magnitude = f32_round_magnitude(Parts32(soft_field(bits) - 1023, significand));
  return f32_signed(soft_is_negative(bits), mix(magnitude, F32_NAN, soft_is_nan(bits)));
}
