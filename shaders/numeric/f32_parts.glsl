// Taking a float32 apart and rounding parts back, in integer arithmetic that keeps subnormals.
#include "numeric/f32_sign.glsl"

// The magnitude significand * 2^(exponent - 31). The significand's top bit is set unless it is zero.
struct Parts32 {
  int exponent;
  uint significand;
};

Parts32 f32_normalize(int exponent, uint significand) {
  int zeros = 31 - findMSB(significand | 1u);
  return Parts32(exponent - zeros, significand << zeros);
}

// For finite numbers.
Parts32 f32_unpack(f32 a) {
  uint magnitude = f32_magnitude(a);
  uint field = max(magnitude >> 23, 1u);
  return f32_normalize(int(field) - 127 + 8, magnitude - ((field - 1u) << 23));
}

// To nearest, ties to even, through the subnormals and into infinity. Bits lost before this must
// have been folded into the significand's lowest one.
uint f32_round_magnitude(Parts32 parts) {
  int field = parts.exponent + 127;
  int extra = clamp(1 - field, 0, 24);
  uint kept = (parts.significand >> 8) >> extra;
  uint lost = parts.significand << (24 - extra);
  // The leading one, and any carry out of the rounding, add themselves to the exponent field.
  uint bits = kept + uint(lost > 0x80000000u - (kept & 1u)) + (uint(clamp(field, 1, 255) - 1) << 23);
  return mix(min(bits, F32_INFINITY), 0u, mix(field < -23, true, parts.significand == 0u));
}

f32 f32_signed(bool negative, uint magnitude) {
  return f32_from_bits(magnitude | mix(0u, F32_SIGN, negative));
}

// Neither zero, infinite nor NaN.
bool f32_is_regular(f32 a) { return f32_magnitude(a) - 1u < F32_INFINITY - 1u; }

f32 f32_ldexp(f32 a, int power) {
  Parts32 parts = f32_unpack(a);
  parts.exponent += clamp(power, -512, 512);
  return mix(a, f32_signed(f32_signbit(a), f32_round_magnitude(parts)), f32_is_regular(a));
}

f32 f32_frexp_mantissa(f32 a) {
  uint magnitude = (f32_unpack(a).significand >> 8) + (125u << 23);
  return mix(a, f32_signed(f32_signbit(a), magnitude), f32_is_regular(a));
}

int f32_frexp_exponent(f32 a) { return mix(0, f32_unpack(a).exponent + 1, f32_is_regular(a)); }
