// float32 hyperbolic functions.
#include "numeric/f32_exp.glsl"
#include "numeric/tables/f32_hyperbolic.glsl"

f32 f32_sinh(f32 a) {
  f32 rising = f32_exp_scaled(f32_abs(a), -1);
  f32 near_zero = a + a * (a * a * f32_sinh_series(a * a));
  return f32_odd(mix(rising - 0.25 / rising, near_zero, abs(a) < 1.0), a);
}

f32 f32_cosh(f32 a) {
  f32 rising = f32_exp_scaled(f32_abs(a), -1);
  return f32_keep_nan(rising + 0.25 / rising, a);
}

f32 f32_tanh(f32 a) {
  f32 magnitude = min(abs(a), 10.0);
  f32 near_one = 1.0 - 2.0 / (f32_exp_moderate(2.0 * magnitude) + 1.0);
  f32 near_zero = a + a * (a * a * f32_tanh_series(a * a));
  return f32_odd(mix(near_one, near_zero, magnitude < 0.625), a);
}
