// Small steps that the functions on native doubles share.
#include "numeric/extended.glsl"

#if NATIVE_FLOAT64
// For a count of -1022 to 1023.
double native_two_to(int count) { return f64_from_bits(uvec2(0u, (count + 1023) << 20)); }

// For |x| < 2^31. The sum's low word is the integer, since its last place is the units.
int native_nearest(double x) { return int(f64_bits(x + 6755399441055744.0lf).x); }

double native_abs(double x) { return f64_from_bits(soft_abs(f64_bits(x))); }

double native_negate_if(bool negate, double x) {
  return f64_from_bits(f64_bits(x) ^ uvec2(0u, uint(negate) << 31));
}

// Limits the size of x, through the bits: what clamp does with NaN is undefined.
double native_limit(double x, double limit) {
  uvec2 bits = f64_bits(x);
  uvec2 signed_limit = bits_with_sign(f64_bits(limit), soft_is_negative(bits));
  return f64_from_bits(bits_select(soft_abs(bits).y >= f64_bits(limit).y, signed_limit, bits));
}

double native_keep_nan(double x, double result) { return mix(result, x, soft_is_nan(f64_bits(x))); }

// For a function that equals x where |x| < 2^-60, which keeps subnormals and the sign of zero.
double native_keep_tiny_and_nan(double x, double result) {
  return mix(native_keep_nan(x, result), x, soft_abs(f64_bits(x)).y < ((1023u - 60u) << 20));
}
#endif
