// Four-word significands, for the few steps where Parts is too short: the exponent of a power, and an
// angle with many whole turns in it.
#include "numeric/extended.glsl"

// The number significand * 2^(exponent - 127), the lowest word first. The top few bits may be zero.
struct Quad {
  bool negative;
  int exponent;
  uvec4 significand;
};

uvec4 quad_words_add(uvec4 a, uvec4 b) {
  uvec2 low = wide_add(a.xy, b.xy);
  return uvec4(low, wide_add(wide_add(a.zw, b.zw), uvec2(wide_less(low, a.xy), 0u)));
}

// Negates to within one unit of the lowest word.
uvec4 quad_words_flip(uvec4 a, bool flip) { return a ^ mix(0u, ~0u, flip); }

uvec4 quad_words_shift_right(uvec4 a, int count) {
  uint bounded = uint(clamp(count, 0, 127)), part = bounded & 31u;
  a = mix(a, uvec4(a.zw, 0u, 0u), bvec4(bounded >= 64u));
  a = mix(a, uvec4(a.yzw, 0u), bvec4((bounded & 32u) != 0u));
  return (a >> part) | ((uvec4(a.yzw, 0u) << 1) << (31u - part));
}

Quad quad_from(Parts a) { return Quad(a.negative, a.exponent, uvec4(WIDE_ZERO, a.significand)); }

// The leading 64 bits, for a significand whose high half is not zero.
Parts quad_head(Quad a) {
  uint zeros = wide_leading_zeros(a.significand.zw) & 63u;
  uvec2 incoming = wide_shift_right(wide_shift_right(a.significand.xy, 1u), 63u - zeros);
  return Parts(a.negative, a.exponent - int(zeros), wide_shift_left(a.significand.zw, zeros) | incoming);
}

// Right to 96 bits.
Quad quad_mul(Parts a, Quad b) {
  uvec4 high = wide_mul_full(a.significand, b.significand.zw);
  uvec4 low = uvec4(wide_product(a.significand.y, b.significand.y), WIDE_ZERO);
  return Quad(a.negative != b.negative, a.exponent + b.exponent + 1, quad_words_add(high, low));
}

// For |large| > |small|, or two zeros. The result's exponent leaves room for any carry.
Quad quad_add(Quad large, Quad small) {
  uvec4 addend = quad_words_shift_right(small.significand, large.exponent + 1 - small.exponent);
  addend = quad_words_flip(addend, large.negative != small.negative);
  return Quad(large.negative, large.exponent + 1,
              quad_words_add(quad_words_shift_right(large.significand, 1), addend));
}
