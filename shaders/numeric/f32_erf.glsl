// The float32 error function.
#include "numeric/f32_exp.glsl"
#include "numeric/tables/f32_erf.glsl"

// a * factor, for a factor near 1. Near the subnormals, the bits count units of 2^-149.
f32 f32_mul_gradual(f32 a, f32 factor) {
  uint units = min(f32_magnitude(a), 0xC00000u);
  f32 tiny = f32_copysign(intBitsToFloat(int(roundEven(float(int(units)) * factor))), a);
  return mix(a * factor, tiny, units < 0xC00000u);
}

f32 f32_erf(f32 a) {
  f32 magnitude = min(abs(a), 4.0);
  f32 near_one = 1.0 - f32_exp_moderate(f32_erf_tail_series(magnitude - 1.0));
  f32 near_zero = f32_mul_gradual(a, f32_erf_series(a * a));
  return f32_keep_nan(mix(f32_copysign(near_one, a), near_zero, magnitude < 1.0), a);
}
