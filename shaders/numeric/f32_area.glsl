// The inverses of the float32 hyperbolic functions.
#include "numeric/f32_divide.glsl"
#include "numeric/f32_log.glsl"

// log(1 + excess), which for a huge argument a is log(2 * a).
f32 f32_area(f32 excess, f32 a) {
  bool huge = a > 1e8;
  return f32_log1p(mix(excess, a, huge)) + mix(0.0, F32_LN2.x, huge);
}

f32 f32_asinh(f32 a) {
  f32 excess = abs(a) + f32_div(a * a, 1.0 + f32_sqrt(1.0 + a * a));
  return f32_odd(f32_area(excess, abs(a)), a);
}

f32 f32_acosh(f32 a) {
  precise f32 above = a - 1.0;
  f32 result = f32_area(above + f32_sqrt(above * above + 2.0 * above), a);
  return mix(result, f32_from_bits(F32_NAN), f32_bits(a) - f32_bits(1.0) > F32_INFINITY - f32_bits(1.0));
}

f32 f32_atanh(f32 a) {
  f32 result = 0.5 * f32_log1p(f32_div(2.0 * abs(a), 1.0 - abs(a)));
  return f32_odd(mix(result, f32_from_bits(F32_NAN), abs(a) > 1.0), a);
}
