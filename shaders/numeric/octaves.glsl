// The pieces on which functions of x >= 2 are fitted: [2, 4), [4, 8), [8, 16), and the rest in 16 / x.
#include "numeric/extended.glsl"

struct Octave {
  int start;
  uvec2 u;
};

Octave octave_of(Parts x) {
  uvec2 far = ext_to_fraction(ext_div(ext_scale(EXT_ONE, 4), x));
  return Octave(1 << clamp(x.exponent, 1, 4),
                bits_select(x.exponent < 4, wide_shift_left(x.significand, 1u), far));
}
