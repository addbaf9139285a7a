// Powers of two and of e, in extended precision.
#include "numeric/tables/f64_constants.glsl"
#include "numeric/tables/f64_exp.glsl"

// 2^(whole + fraction) = 2^whole * (1 + fraction * slope), with a signed fraction of at most 1/2.
struct Power {
  int whole;
  uvec2 fraction;
  uvec2 slope;
};

// An exponent far beyond float64's range is replaced by a nearer one that is still beyond it.
Power power_of_two(Quad exponent) {
  uvec4 words = quad_words_shift_right(exponent.significand, 31 - min(exponent.exponent, 15));
  words = quad_words_flip(words, exponent.negative);
  return Power(int(words.w + (words.z >> 31)), words.yz, fixed_exp2_slope(fixed_center(words.yz)));
}

Parts power_value(Power power) {
  return ext_scale(ext_from_fixed(fixed_mad(power.slope, power.fraction, FIXED_ONE)), power.whole);
}

Parts ext_exp2(Quad exponent) { return power_value(power_of_two(exponent)); }

Parts ext_exp(Parts x) { return ext_exp2(quad_mul(x, QUAD_LOG2E)); }

Parts ext_expm1(Parts x) {
  Quad exponent = quad_mul(x, QUAD_LOG2E);
  Power power = power_of_two(exponent);
  Parts near_zero = ext_mul(quad_head(exponent), ext_from_fixed(power.slope));
  return ext_select(power.whole == 0, near_zero, ext_sub(power_value(power), EXT_ONE));
}
