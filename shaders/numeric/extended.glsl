// Arithmetic on Parts: 64-bit significands, truncated, with exponents that never overflow. The 11 spare
// bits let a float64 function take a dozen steps and round once. There are no special values here: an
// infinity enters as 2^1024, and each function sets its own special results at the end.
#include "numeric/fixed.glsl"
#include "numeric/soft_parts.glsl"
#include "numeric/types.glsl"

// Zero has an exponent below all others, so that sums and comparisons need no case for it.
const Parts EXT_ZERO = Parts(false, -0x100000, WIDE_ZERO);
const Parts EXT_HALF = Parts(false, -1, uvec2(0u, SOFT_SIGN));
const Parts EXT_ONE = Parts(false, 0, uvec2(0u, SOFT_SIGN));
const Parts EXT_TWO = Parts(false, 1, uvec2(0u, SOFT_SIGN));
const Parts EXT_THREE = Parts(false, 1, uvec2(0u, 0xC0000000u));

const uvec2 ONE_BITS = uvec2(0u, 0x3FF00000u);

bool ext_is_zero(Parts a) { return a.significand.y == 0u; }

Parts ext_mark_zero(Parts a) {
  return Parts(a.negative, mix(a.exponent, EXT_ZERO.exponent, ext_is_zero(a)), a.significand);
}

Parts ext_normalize(bool negative, int exponent, uvec2 significand) {
  return ext_mark_zero(soft_normalize(negative, exponent, significand));
}

Parts ext_from_bits(uvec2 a) { return ext_mark_zero(soft_unpack(a)); }

Parts ext_from_int(int a) { return ext_normalize(a < 0, 31, uvec2(0u, abs(a))); }

// From a polynomial's result, which must be positive.
Parts ext_from_fixed(uvec2 a) { return soft_normalize(false, 1, a); }

// From a two's complement number with this many fraction bits.
Parts ext_from_signed(uvec2 a, int fraction_bits) {
  bool negative = fixed_is_negative(a);
  return ext_normalize(negative, 63 - fraction_bits, wide_negate_if(negative, a));
}

// The bits of a from its units down.
uvec2 ext_low_bits(Parts a) { return wide_shift_left(a.significand, uint(clamp(a.exponent, 0, 63))); }

// These two are for numbers of at most 63 bits.
bool ext_is_integer(Parts a) { return ext_is_zero(a) || (a.exponent >= 0 && soft_is_zero(ext_low_bits(a))); }

bool ext_is_odd(Parts a) { return a.exponent >= 0 && ext_low_bits(a) == uvec2(0u, SOFT_SIGN); }

// |a| as a polynomial's argument. It stops just short of 1.
uvec2 ext_to_fraction(Parts a) {
  uvec2 fraction = wide_shift_right(a.significand, uint(clamp(-1 - a.exponent, 0, 63)));
  return mix(fraction, uvec2(~0u), bvec2(a.exponent >= 0));
}

Parts ext_with_sign(Parts a, bool negative) { return Parts(negative, a.exponent, a.significand); }

Parts ext_abs(Parts a) { return ext_with_sign(a, false); }

Parts ext_negate(Parts a) { return ext_with_sign(a, !a.negative); }

// a * 2^count.
Parts ext_scale(Parts a, int count) { return Parts(a.negative, a.exponent + count, a.significand); }

Parts ext_select(bool condition, Parts a, Parts b) {
  return Parts(mix(b.negative, a.negative, condition), mix(b.exponent, a.exponent, condition),
               mix(b.significand, a.significand, bvec2(condition)));
}

// |a| < |b|.
bool ext_is_smaller(Parts a, Parts b) {
  bool smaller_significand = wide_less(a.significand, b.significand);
  return mix(a.exponent < b.exponent, smaller_significand, a.exponent == b.exponent);
}

Parts ext_add(Parts a, Parts b) {
  bool swap = ext_is_smaller(a, b);
  Parts large = ext_select(swap, b, a), small = ext_select(swap, a, b);
  uint gap = uint(min(large.exponent - small.exponent, 62));
  uvec2 addend = wide_shift_right(small.significand, gap + 1u);
  addend = wide_negate_if(a.negative != b.negative, addend);
  return ext_normalize(large.negative, large.exponent + 1,
                       wide_add(wide_shift_right(large.significand, 1u), addend));
}

Parts ext_sub(Parts a, Parts b) { return ext_add(a, ext_negate(b)); }

Parts ext_mul(Parts a, Parts b) {
  uvec4 product = wide_mul_full(a.significand, b.significand);
  bool carried = product.w >= SOFT_SIGN;
  uvec2 doubled = (product.zw << 1) | (product.yz >> 31);
  return Parts(a.negative != b.negative, a.exponent + b.exponent + int(carried),
               mix(doubled, product.zw, bvec2(carried)));
}

Parts ext_square(Parts a) { return ext_mul(a, a); }

// Bits `shift` to `shift + 63` of a * b, for a shift of 1 to 31.
uvec2 ext_product_window(uvec2 a, uint b, uint shift) {
  uvec2 low = wide_product(a.x, b);
  uvec2 high = wide_add(wide_product(a.y, b), uvec2(low.y, 0u));
  return (uvec2(low.x, high.x) >> shift) | (high << (32u - shift));
}

// estimate * (1 + correction / 2^80).
uvec2 ext_corrected(uvec2 estimate, uvec2 correction) {
  uvec2 change = fixed_mul(wide_shift_right(estimate, 1u), correction);
  return wide_add(estimate, uvec2((change.x >> 15) | (change.y << 17), int(change.y) >> 15));
}

// correction^2, at the correction's own scale of 2^80.
uvec2 ext_correction_square(uvec2 correction) {
  return wide_shift_right(wide_signed_product(int(correction.y), int(correction.y)), 16u);
}

// Drivers' float32 estimates differ in their last bits. These two settle one on a whole number that is the
// same everywhere, and then take a Newton step in integers, which reaches 22 bits.

// 2^62 / b, for b from 2^31. It is pulled below 2^31.
uint ext_reciprocal_estimate(uint b) {
  uint seed = uint(1073740800.0 / float(b >> 16));
  seed += uint((seed + 1u) * (b >> 16) <= 0x40000000u);
  int error = -int(seed * (b >> 8));  // in 2^-38, whose whole part has wrapped away
  return min((seed << 16) + uint(int(seed) * (error >> 10) >> 12), 0x7FFFFFFFu);
}

// 2^46 / sqrt(a), for a from 2^30.
uint ext_inverse_root_estimate(uint a) {
  uint seed = uint(524284.0 * inversesqrt(float(a >> 18)));
  seed += uint(int((seed + 1u) * (seed + 1u) * (a >> 18)) <= 0);  // compared with 2^38, which wraps to 0
  uvec2 product = wide_product(seed * seed, a);
  int error = 0x10000000 - int((product.y << 4) | (product.x >> 28));
  return (seed << 18) + uint(int(seed) * error >> 11);
}

// With an estimate r of 1 / b, and e = 1 - b r, the quotient is a r (1 + e + e^2). Within 2^-60.
Parts ext_div(Parts a, Parts b) {
  uint r = ext_reciprocal_estimate(b.significand.y | SOFT_SIGN);
  uvec2 e = wide_negate(ext_product_window(b.significand, r, 14u));
  uvec2 estimate = wide_shift_right(ext_product_window(a.significand, r, 31u), 1u);
  uvec2 quotient = ext_corrected(estimate, wide_add(e, ext_correction_square(e)));
  return soft_normalize(a.negative != b.negative, a.exponent - b.exponent + 1, quotient);
}

// With an estimate r of 1 / sqrt(a), and e = 1 - a r^2, the root is a r (1 + e / 2 + 3 e^2 / 8). Ignores the
// sign.
Parts ext_sqrt(Parts a) {
  uvec2 radicand = wide_shift_right(a.significand, uint(~a.exponent & 1));
  uint r = ext_inverse_root_estimate(max(radicand.y, 0x40000000u));
  uvec4 product = wide_mul_full(radicand, wide_product(r, r));
  uvec2 half_e = wide_negate((product.yz >> 13) | (product.zw << 19));
  uvec2 square = ext_correction_square(half_e);
  uvec2 correction = wide_add(wide_add(half_e, square), wide_shift_right(square, 1u));
  uvec2 root = ext_corrected(ext_product_window(radicand, r, 31u), correction);
  return ext_normalize(false, (a.exponent >> 1) + 1, root);
}

// The end of every function: the rounded value, or the special bits where they apply.
f64 ext_result(Parts value, bool is_special, uvec2 special) {
  return f64_from_bits(mix(soft_round(value), special, bvec2(is_special)));
}

uvec2 bits_select(bool condition, uvec2 a, uvec2 b) { return mix(b, a, bvec2(condition)); }

uvec2 bits_with_sign(uvec2 magnitude, bool negative) {
  return uvec2(magnitude.x, magnitude.y | (uint(negative) << 31));
}

// Also true for NaN.
bool bits_exceeds_one(uvec2 a) { return wide_less(ONE_BITS, soft_abs(a)); }

// The end of an odd function on (-1, 1) that is infinite at both ends, from its value at |x|.
f64 ext_result_between_poles(Parts value, uvec2 x) {
  uvec2 special =
      bits_select(bits_exceeds_one(x), SOFT_NAN, bits_with_sign(SOFT_INFINITY, soft_is_negative(x)));
  return ext_result(ext_with_sign(value, soft_is_negative(x)), soft_abs(x).y >= ONE_BITS.y, special);
}
