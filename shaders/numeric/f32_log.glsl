// float32 logarithms.
#include "numeric/f32_sign.glsl"
#include "numeric/tables/f32_constants.glsl"
#include "numeric/tables/f32_log.glsl"

// Splits |a| into 2^power times a number between the roots of 1/2 and 2.
f32 f32_log_reduce(f32 a, out f32 power) {
  uint magnitude = f32_magnitude(a);
  bool subnormal = magnitude < F32_SMALLEST_NORMAL;
  int bits = int(mix(magnitude, f32_bits(float(int(magnitude))), subnormal));
  int whole = (bits - floatBitsToInt(0.70710678)) >> 23;
  power = float(whole - mix(0, 149, subnormal));
  return intBitsToFloat(bits - (whole << 23));
}

// The natural logarithm of the reduced number, as a leading and a smaller term.
vec2 f32_log_terms(f32 a, out f32 power) {
  precise f32 excess = f32_log_reduce(a, power) - 1.0;
  return vec2(excess, excess * excess * f32_log_series(excess));
}

f32 f32_log_special(f32 result, f32 a) {
  uint bits = mix(f32_bits(result), f32_bits(a) | F32_NAN, f32_bits(a) > F32_INFINITY);
  bits = mix(bits, F32_INFINITY, f32_bits(a) == F32_INFINITY);
  return f32_from_bits(mix(bits, F32_SIGN | F32_INFINITY, f32_magnitude(a) == 0u));
}

// log(a) + small, where the latter joins before the larger terms round.
f32 f32_log_plus(f32 a, f32 small) {
  f32 power;
  vec2 terms = f32_log_terms(a, power);
  precise f32 sum = power * F32_LN2_SHORT.x + (terms.x + (terms.y + (power * F32_LN2_SHORT.y + small)));
  return f32_log_special(sum, a);
}

f32 f32_log(f32 a) { return f32_log_plus(a, 0.0); }

f32 f32_log2(f32 a) {
  f32 power;
  vec2 terms = f32_log_terms(a, power);
  precise f32 sum = power + (terms.x + (terms.x * (F32_LOG2_E.x - 1.0) + terms.y * F32_LOG2_E.x));
  return f32_log_special(sum, a);
}

f32 f32_log10(f32 a) {
  f32 power;
  vec2 terms = f32_log_terms(a, power);
  precise f32 sum = power * F32_LOG10_2_SHORT.x +
                    (terms.x * F32_LOG10_E + (terms.y * F32_LOG10_E + power * F32_LOG10_2_SHORT.y));
  return f32_log_special(sum, a);
}

f32 f32_log1p(f32 a) {
  precise f32 sum = 1.0 + a;
  precise f32 lost = a - (sum - 1.0);
  return mix(f32_log_plus(sum, lost / sum), a, f32_magnitude(a) < f32_bits(1e-8));
}
