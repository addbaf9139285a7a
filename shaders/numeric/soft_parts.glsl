// Taking a float64's bits apart, and rounding parts back into bits.
#include "numeric/wide.glsl"

const uint SOFT_SIGN = 0x80000000u;
const uvec2 SOFT_INFINITY = uvec2(0u, 0x7FF00000u);
const uvec2 SOFT_NAN = uvec2(0u, 0x7FF80000u);

// The number significand * 2^(exponent - 63). The significand's top bit is set unless it is zero.
struct Parts {
  bool negative;
  int exponent;
  uvec2 significand;
};

bool soft_is_negative(uvec2 a) { return a.y >= SOFT_SIGN; }

uvec2 soft_abs(uvec2 a) { return uvec2(a.x, a.y & ~SOFT_SIGN); }

bool soft_is_zero(uvec2 a) { return wide_is_zero(soft_abs(a)); }

bool soft_is_finite(uvec2 a) { return soft_abs(a).y < SOFT_INFINITY.y; }

bool soft_is_nan(uvec2 a) { return (soft_abs(a).y | min(a.x, 1u)) > SOFT_INFINITY.y; }

Parts soft_normalize(bool negative, int exponent, uvec2 significand) {
  uint zeros = wide_leading_zeros(significand) & 63u;
  return Parts(negative, exponent - int(zeros), wide_shift_left(significand, zeros));
}

// For finite numbers.
Parts soft_unpack(uvec2 a) {
  uint field = (a.y >> 20) & 0x7FFu;
  uvec2 significand = uvec2(a.x, (a.y & 0xFFFFFu) | (min(field, 1u) << 20));
  return soft_normalize(soft_is_negative(a), int(max(field, 1u)) - 1023 + 11, significand);
}

// Shifts by any count, and sets the lowest bit if anything was lost.
uvec2 soft_shift_sticky(uvec2 a, uint count) {
  uint bounded = min(count, 63u);
  uvec2 kept = wide_shift_right(a, bounded);
  return uvec2(kept.x | uint(wide_shift_left(kept, bounded) != a), kept.y);
}

// To nearest, ties to even, through the subnormals and into infinity. Bits lost before this must
// have been folded into the significand's lowest one.
uvec2 soft_round(Parts parts) {
  int field = parts.exponent + 1023;
  uvec2 aligned = soft_shift_sticky(parts.significand, uint(max(1 - field, 0)));
  uvec2 kept = wide_shift_right(aligned, 11u);
  uint increment = ((aligned.x & 0x7FFu) + 0x3FFu + (kept.x & 1u)) >> 11;
  // The leading one, and any carry out of the rounding, add themselves to the exponent field.
  uvec2 bits = wide_add(kept, uvec2(increment, uint(clamp(field, 1, 2046) - 1) << 20));
  bits = mix(bits, SOFT_INFINITY, bvec2(field > 2046));
  bits = mix(bits, WIDE_ZERO, bvec2(wide_is_zero(parts.significand)));
  return uvec2(bits.x, bits.y | (uint(parts.negative) << 31));
}
