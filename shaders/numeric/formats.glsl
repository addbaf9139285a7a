// The float formats narrower than float32. Their bits are the low ones of a word whose others are 0.
#include "numeric/f32_sign.glsl"

// For a finite magnitude in a format with this many stored significand bits and this exponent bias.
uint narrow_widen(uint magnitude, int stored, int bias) {
  f32 smallest = f32_from_bits(uint(128 - bias - stored) << 23);
  uint normal = (magnitude << (23 - stored)) + (uint(127 - bias) << 23);
  return mix(normal, f32_bits(float(int(magnitude)) * smallest), magnitude < (1u << stored));
}

uint narrow_drop_bits(uint bits, int count) {
  return (bits + ((1u << (count - 1)) - 1u) + ((bits >> count) & 1u)) >> count;
}

// The magnitude, to nearest and ties to even. It grows past the format's largest on overflow.
uint narrow_round(f32 a, int stored, int bias) {
  uint magnitude = f32_magnitude(a);
  uint normal = narrow_drop_bits(magnitude - (uint(127 - bias) << 23), 23 - stored);
  // Adding a number whose last place is the format's smallest subnormal does the rounding.
  uint anchor = uint(151 - bias - stored) << 23;
  uint subnormal = f32_bits(f32_abs(a) + f32_from_bits(anchor)) - anchor;
  return mix(normal, subnormal, magnitude < uint(128 - bias) << 23);
}

f32 half_decode(uint bits) {
  uint magnitude = bits & 0x7FFFu;
  uint special = mix(0u, F32_INFINITY, magnitude >= 0x7C00u);
  return f32_from_bits(narrow_widen(magnitude, 10, 15) | special | ((bits & 0x8000u) << 16));
}

uint half_encode(f32 a) {
  return mix(min(narrow_round(a, 10, 15), 0x7C00u), 0x7E00u, f32_isnan(a)) | ((f32_bits(a) >> 16) & 0x8000u);
}

#if NATIVE_FLOAT16
f32 half_to_f32(uint bits) { return float(unpackFloat2x16(bits).x); }
uint half_from_f32(f32 a) { return packFloat2x16(f16vec2(float16_t(a), float16_t(0.0))); }
uint halves_from_f32(f32 a, f32 b) { return packFloat2x16(f16vec2(vec2(a, b))); }
#else
f32 half_to_f32(uint bits) { return half_decode(bits); }
uint half_from_f32(f32 a) { return half_encode(a); }
uint halves_from_f32(f32 a, f32 b) { return half_encode(a) | half_encode(b) << 16; }
#endif

// Never native: drivers remove a conversion to float16 and back.
f32 f32_round_to_half(f32 a) { return half_decode(half_encode(a)); }

f32 bfloat16_to_f32(uint bits) { return f32_from_bits(bits << 16); }
uint bfloat16_from_f32(f32 a) { return mix(narrow_drop_bits(f32_bits(a), 16), 0x7FC0u, f32_isnan(a)); }
f32 f32_round_to_bfloat16(f32 a) { return bfloat16_to_f32(bfloat16_from_f32(a)); }
