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

bool soft_is_infinite(uvec2 a) { return soft_abs(a) == SOFT_INFINITY; }

Parts soft_normalize(bool negative, int exponent, uvec2 significand) {
  uint zeros = wide_leading_zeros(significand) & 63u;
  return Parts(negative, exponent - int(zeros), wide_shift_left(significand, zeros));
}

// The exponent field, which for subnormals counts as 1.
int soft_field(uvec2 a) { return int(max((a.y >> 20) & 0x7FFu, 1u)); }

// The 53-bit significand as it is stored: a subnormal's has leading zeros.
uvec2 soft_significand(uvec2 a) {
  return uvec2(a.x, (a.y & 0xFFFFFu) | min(a.y & SOFT_INFINITY.y, 0x100000u));
}

// For finite numbers.
Parts soft_unpack(uvec2 a) {
  return soft_normalize(soft_is_negative(a), soft_field(a) - 1023 + 11, soft_significand(a));
}

// Shifts by any count, and sets the lowest bit if anything was lost.
uvec2 soft_shift_sticky(uvec2 a, uint count) {
  uvec3 words = mix(uvec3(0u, a), uvec3(a, 0u), bvec3(count >= 32u));
  uint part = min(count, 63u) & 31u;
  uvec2 carried = (words.yz << 1) << (31u - part);
  return uvec2((words.y >> part) | carried.y | min(words.x | carried.x, 1u), words.z >> part);
}

// Rounds away the ten lowest bits, to nearest and ties to even. Bit 62 is the leading one; it, and
// any carry out of the rounding, add themselves to the exponent field.
uvec2 soft_pack(int field_minus_one, uvec2 aligned) {
  uvec2 kept = uvec2((aligned.x >> 10) | (aligned.y << 22), aligned.y >> 10);
  uint increment = ((aligned.x & 0x3FFu) + 0x1FFu + (kept.x & 1u)) >> 10;
  return wide_add(kept, uvec2(increment, field_minus_one << 20));
}

// Rounds significand * 2^(exponent - 62), whose leading one is bit 62 or 63, through the subnormals.
// The result is for soft_finish, which turns an overflow into infinity.
uvec2 soft_round_magnitude(int exponent, uvec2 significand) {
  int shift = max(int(significand.y >> 31), -1022 - exponent);
  return soft_pack(min(exponent + shift + 1022, 2046), soft_shift_sticky(significand, uint(shift)));
}

// Gives a rounded magnitude its sign, or replaces it. Each flag overrides those before it.
uvec2 soft_finish(bool negative, uvec2 magnitude, bool zero, bool infinite, bool nan) {
  uint high = mix(min(magnitude.y, SOFT_INFINITY.y), 0u, zero);
  high = mix(mix(high, SOFT_INFINITY.y, infinite), SOFT_NAN.y, nan);
  bool special = high >= SOFT_INFINITY.y;
  return uvec2(mix(magnitude.x, 0u, special || zero), high | mix(0u, SOFT_SIGN, negative));
}

// To nearest, ties to even, through the subnormals and into infinity. Bits lost before this must
// have been folded into the significand's lowest one.
uvec2 soft_round(Parts parts) {
  uvec2 magnitude = soft_round_magnitude(parts.exponent - 1, parts.significand);
  return soft_finish(parts.negative, magnitude, wide_is_zero(parts.significand), false, false);
}
