// Floats to 64-bit integers. Where C++ defines no result, these give that of x86-64.
#include "numeric/wide.glsl"

// For the magnitude significand * 2^(exponent - 63). NaN and values out of range give the lowest integer.
uvec2 truncate_signed(bool negative, int exponent, uvec2 significand) {
  uvec2 magnitude = wide_shift_right(significand, uint(63 - exponent) & 63u);
  uvec2 bits = wide_negate_if(negative, mix(magnitude, WIDE_ZERO, bvec2(exponent < 0)));
  return mix(bits, uvec2(0u, 0x80000000u), bvec2(exponent >= 63));
}

// Below 2^63, and for NaN, this is the signed cast. From 2^64 on it gives 0.
uvec2 truncate_unsigned(bool negative, int exponent, uvec2 significand, bool nan) {
  uvec2 large = mix(WIDE_ZERO, significand, bvec2(exponent == 63));
  bool as_signed = any(bvec3(negative, nan, exponent < 63));
  return mix(large, truncate_signed(negative, exponent, significand), bvec2(as_signed));
}
