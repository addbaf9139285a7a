// The inverses of float32 sine, cosine and tangent.
#include "numeric/f32_divide.glsl"
#include "numeric/tables/f32_arc.glsl"
#include "numeric/tables/f32_constants.glsl"

// quarters * pi / 2 + angle, for 0, 1 or 2 quarter turns.
f32 f32_add_quarter_turns(f32 quarters, f32 angle) {
  precise f32 sum = quarters * F32_HALF_PI.x + (angle + quarters * F32_HALF_PI.y);
  return sum;
}

// asin(|a|) up to 1/2, and acos(|a|) beyond. NaN past 1.
f32 f32_asin_or_acos(f32 a, out bool beyond_half) {
  f32 magnitude = f32_abs(a);
  beyond_half = f32_magnitude(a) > f32_bits(0.5);
  f32 square = mix(a * a, 0.5 - 0.5 * magnitude, beyond_half);
  f32 sine = mix(magnitude, f32_sqrt(square), beyond_half);
  return (sine + sine * square * f32_asin_series(square)) * mix(1.0, 2.0, beyond_half);
}

f32 f32_asin(f32 a) {
  bool beyond_half;
  f32 angle = f32_asin_or_acos(a, beyond_half);
  return f32_odd(mix(angle, f32_add_quarter_turns(1.0, -angle), beyond_half), a);
}

f32 f32_acos(f32 a) {
  bool beyond_half;
  f32 angle = f32_copysign(f32_asin_or_acos(a, beyond_half), a);
  f32 quarters = mix(1.0, mix(0.0, 2.0, f32_signbit(a)), beyond_half);
  return f32_add_quarter_turns(quarters, mix(-angle, angle, beyond_half));
}

// For a from 0 to 1.
f32 f32_atan_reduced(f32 a) { return a + a * (a * a * f32_atan_series(a * a)); }

f32 f32_atan(f32 a) {
  bool steep = f32_magnitude(a) > f32_bits(1.0);
  f32 angle = f32_atan_reduced(mix(f32_abs(a), f32_div(1.0, f32_abs(a)), steep));
  return f32_odd(mix(angle, f32_add_quarter_turns(1.0, -angle), steep), a);
}

f32 f32_atan2(f32 y, f32 x) {
  uint smaller = min(f32_magnitude(y), f32_magnitude(x));
  uint larger = max(f32_magnitude(y), f32_magnitude(x));
  f32 slope = f32_div_gradual(f32_from_bits(smaller), f32_from_bits(larger));
  slope = mix(slope, float(larger != 0u), smaller == larger);
  f32 angle = mix(f32_atan_reduced(slope), slope, f32_bits(slope) < f32_bits(1e-5));
  bool steep = f32_magnitude(y) > f32_magnitude(x);
  bool backward = f32_signbit(x);
  f32 turned = f32_add_quarter_turns(mix(2.0, 1.0, steep), mix(-angle, angle, steep && backward));
  return mix(f32_copysign(mix(angle, turned, steep || backward), y), f32_from_bits(F32_NAN),
             larger > F32_INFINITY);
}
