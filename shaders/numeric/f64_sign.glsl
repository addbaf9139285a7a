// The sign and class of a float64, read from its bits.
#include "numeric/soft_parts.glsl"

bool f64_isnan(f64 a) { return soft_is_nan(f64_bits(a)); }
bool f64_isinf(f64 a) { return soft_is_infinite(f64_bits(a)); }
bool f64_isfinite(f64 a) { return soft_is_finite(f64_bits(a)); }
bool f64_signbit(f64 a) { return soft_is_negative(f64_bits(a)); }

f64 f64_neg(f64 a) { return f64_from_bits(f64_bits(a) ^ uvec2(0u, SOFT_SIGN)); }
f64 f64_abs(f64 a) { return f64_from_bits(soft_abs(f64_bits(a))); }

f64 f64_copysign(f64 a, f64 b) {
  return f64_from_bits(soft_abs(f64_bits(a)) | (f64_bits(b) & uvec2(0u, SOFT_SIGN)));
}
