// Sine and cosine in extended precision. Angles are counted in quarter turns, modulo 4, in four words
// with 126 fraction bits. No float64 comes closer than 2^-62 to a multiple of pi / 2, so 64 bits remain.
#include "numeric/tables/f64_constants.glsl"
#include "numeric/tables/f64_sin.glsl"

// `size` is the number of quarter turns again, for an angle so small that the words lose bits.
struct Angle {
  bool negative;
  uvec4 words;
  Parts size;
};

// Multiplies by only those 192 bits of 2 / pi that reach the words (Payne and Hanek's reduction).
Angle angle_from_radians(Parts x) {
  uint first_bit = uint(clamp(x.exponent, 1, 1024) - 1), first_word = first_bit >> 5, part = first_bit & 31u;
  uvec4 high = uvec4(TWO_OVER_PI_WORDS[3], TWO_OVER_PI_WORDS[2], TWO_OVER_PI_WORDS[1], TWO_OVER_PI_WORDS[0]);
  uvec3 low = uvec3(TWO_OVER_PI_WORDS[6], TWO_OVER_PI_WORDS[5], TWO_OVER_PI_WORDS[4]);
  if (first_word > 0u) {
    uint table[] = TWO_OVER_PI_WORDS;
    [[dont_unroll]] for (uint word = first_word; word < first_word + 7u; word++) {
      high = uvec4(low.z, high.xyz);
      low = uvec3(table[word], low.xy);
    }
  }
  high = (high << part) | ((uvec4(low.z, high.xyz) >> 1) >> (31u - part));
  uvec2 lowest = (low.yz << part) | ((low.xy >> 1) >> (31u - part));

  uvec4 words = wide_mul_full(x.significand, high.xy);
  words =
      quad_words_add(words, uvec4(wide_mul_full(x.significand, lowest).zw, wide_mul(x.significand, high.zw)));
  words = quad_words_shift_right(words, 1 - x.exponent);
  return Angle(x.negative, words, ext_mul(ext_abs(x), EXT_TWO_OVER_PI));
}

// The angle pi * x, for an x of at most 53 bits below 2^53.
Angle angle_from_half_turns(Parts x) {
  uvec4 words = uvec4(WIDE_ZERO, ext_low_bits(x));
  return Angle(x.negative, quad_words_shift_right(words, -x.exponent), ext_scale(ext_abs(x), 1));
}

// Adds quarter turns, given as a polynomial's result, to an angle of at least one radian.
Angle angle_shifted(Angle angle, uvec2 quarters) {
  return Angle(angle.negative, uvec4(angle.words.xy, wide_add(angle.words.zw, quarters)), angle.size);
}

// cos(angle) if `cosine` is set.
Parts ext_sin(Angle angle, bool cosine) {
  uvec4 words = uvec4(angle.words.xyz, angle.words.w + (uint(cosine) << 30));
  bool negative = (words.w >= SOFT_SIGN) != (angle.negative && !cosine);
  // The distance to the nearest zero, in quarter turns.
  uvec4 folded = quad_words_flip(words, (words.w & 0x40000000u) != 0u);
  folded = (folded << 2) | (uvec4(0u, folded.xyz) >> 30);
  Parts r = ext_select(angle.size.exponent < -1 && !cosine, angle.size, quad_head(Quad(false, -1, folded)));
  Parts slope = ext_from_fixed(fixed_sin_slope(wide_mul_full(folded.zw, folded.zw).zw));
  return ext_mark_zero(ext_with_sign(ext_mul(r, slope), negative));
}

Parts ext_tan(Angle angle) { return ext_div(ext_sin(angle, false), ext_sin(angle, true)); }
