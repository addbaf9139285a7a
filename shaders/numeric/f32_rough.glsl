// The driver's own float32 functions, for results that are about to be rounded to 16 bits.
#include "numeric/f32_sign.glsl"

// Within 2^-16 wherever the result is a normal number.
f32 f32_rough_exp(f32 a) { return exp(a); }

// Either, if one is NaN.
f32 f32_rough_maximum(f32 a, f32 b) { return max(a, b); }

// Within 2.5 units in the last place, for a magnitude from 2^-126 to 2^126.
f32 f32_rough_reciprocal(f32 a) { return 1.0 / a; }
