// Rounding a float32 to a whole number. The built-ins may lose NaN, subnormals and the sign of zero.
#include "numeric/f32_sign.glsl"

// Replaces a subnormal with a normal number that rounds in the same way.
f32 f32_unflushable(f32 a) {
  bool subnormal = f32_magnitude(a) - 1u < F32_SMALLEST_NORMAL;
  return f32_from_bits(f32_bits(a) | mix(0u, F32_SMALLEST_NORMAL, subnormal));
}

f32 f32_rounded_or_whole(f32 rounded, f32 a) {
  return mix(f32_copysign(rounded, a), a, f32_magnitude(a) >= f32_bits(8388608.0));
}

f32 f32_floor(f32 a) { return f32_rounded_or_whole(floor(f32_unflushable(a)), a); }
f32 f32_ceil(f32 a) { return f32_rounded_or_whole(ceil(f32_unflushable(a)), a); }
f32 f32_trunc(f32 a) { return f32_rounded_or_whole(trunc(a), a); }
f32 f32_round(f32 a) { return f32_rounded_or_whole(roundEven(a), a); }
