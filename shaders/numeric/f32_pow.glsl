// float32 powers. Before the last rounding the error is below half a unit for all results that
// float32 can hold exactly, so those are exact.
#include "numeric/f32_exp.glsl"
#include "numeric/f32_pair_log.glsl"

f32 f32_exp_of_pair(vec2 a) {
  a = mix(a, vec2(clamp(a.x, -200.0, 200.0), 0.0), bvec2(abs(a.x) > 200.0));
  f32 whole = roundEven(a.x * F32_LOG2_E.x);
  precise f32 high = a.x - whole * F32_LN2_SHORT.x;
  vec2 rest = pair_sum(high, a.y - whole * F32_LN2_SHORT.y);
  f32 tail = rest.x * (rest.x * f32_exp_series(rest.x) + rest.y) + rest.y;
  precise f32 head = 1.0 + rest.x;
  precise f32 sum = head + (((1.0 - head) + rest.x) + tail);
  return f32_scale_positive(sum, int(whole));
}

f32 f32_pow(f32 a, f32 b) {
  uint base = f32_magnitude(a);
  uint exponent = f32_magnitude(b);
  // Any base but 1 overflows or vanishes long before this bound, which is an even number.
  f32 bounded = f32_copysign(f32_from_bits(min(exponent, f32_bits(4294967296.0))), b);
  uint bits = f32_bits(f32_exp_of_pair(pair_mul(pair_log(a), vec2(bounded, 0.0))));

  bool zero = base == 0u;
  bool extreme = base == F32_INFINITY || zero;
  bits = mix(bits, mix(0u, F32_INFINITY, zero == f32_signbit(b)), extreme);
  bool fractional = mix(floor(bounded) != bounded, true, exponent < f32_bits(1.0));
  bool odd = mix(fract(bounded * 0.5) == 0.5, false, fractional);
  bits |= mix(0u, f32_bits(a) & F32_SIGN, odd);
  bool invalid = all(bvec3(f32_signbit(a), fractional, !extreme));
  bits = mix(bits, F32_NAN, max(base, exponent) > F32_INFINITY || invalid);
  return mix(f32_from_bits(bits), 1.0, f32_bits(a) == f32_bits(1.0) || exponent == 0u);
}
