// Rounding a float64 to a whole number, on its bits.
#include "numeric/soft_parts.glsl"

const uint SOFT_HALF_HIGH = 0x3FE00000u;
const uint SOFT_ONE_HIGH = 0x3FF00000u;

// The bits below the point, for magnitudes of 1 and more.
uvec2 soft_fraction_mask(uvec2 a) {
  return wide_shift_right(uvec2(~0u, 0xFFFFFu), uint(clamp(soft_field(a) - 1023, 0, 52)));
}

// Adds to the bits and drops the fraction. A magnitude below 1 becomes 0 or 1.
f64 soft_integral(uvec2 a, uvec2 increment, bool small_becomes_one) {
  uvec2 small = uvec2(0u, (a.y & SOFT_SIGN) | mix(0u, SOFT_ONE_HIGH, small_becomes_one));
  uvec2 large = wide_add(a, increment) & ~soft_fraction_mask(a);
  return f64_from_bits(mix(large, small, bvec2(soft_abs(a).y < SOFT_ONE_HIGH)));
}

f64 soft_integral_directed(uvec2 a, bool away_from_zero) {
  uvec2 increment = mix(WIDE_ZERO, soft_fraction_mask(a), bvec2(away_from_zero));
  return soft_integral(a, increment, !soft_is_zero(a) && away_from_zero);
}

f64 f64_trunc(f64 a) { return soft_integral_directed(f64_bits(a), false); }
f64 f64_floor(f64 a) { return soft_integral_directed(f64_bits(a), soft_is_negative(f64_bits(a))); }
f64 f64_ceil(f64 a) { return soft_integral_directed(f64_bits(a), !soft_is_negative(f64_bits(a))); }

f64 f64_round(f64 a) {
  uvec2 bits = f64_bits(a);
  uvec2 mask = soft_fraction_mask(bits);
  uint odd = uint(!wide_is_zero(bits & wide_add(mask, WIDE_ONE))) & mask.x;
  uvec2 increment = wide_add(wide_shift_right(mask, 1u), uvec2(odd, 0u));
  return soft_integral(bits, increment, wide_less(uvec2(0u, SOFT_HALF_HIGH), soft_abs(bits)));
}
