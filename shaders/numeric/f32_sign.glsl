// The sign and class of a float32, read from its bits: drivers may flush subnormals and assume that
// NaN does not occur.

const uint F32_SIGN = 0x80000000u;
const uint F32_INFINITY = 0x7F800000u;
const uint F32_NAN = 0x7FC00000u;
const uint F32_SMALLEST_NORMAL = 0x00800000u;

uint f32_magnitude(f32 a) { return f32_bits(a) & ~F32_SIGN; }

bool f32_isnan(f32 a) { return f32_magnitude(a) > F32_INFINITY; }
bool f32_isinf(f32 a) { return f32_magnitude(a) == F32_INFINITY; }
bool f32_isfinite(f32 a) { return f32_magnitude(a) < F32_INFINITY; }
bool f32_signbit(f32 a) { return f32_bits(a) >= F32_SIGN; }

f32 f32_neg(f32 a) { return f32_from_bits(f32_bits(a) ^ F32_SIGN); }
f32 f32_abs(f32 a) { return f32_from_bits(f32_magnitude(a)); }
f32 f32_copysign(f32 a, f32 b) { return f32_from_bits(f32_magnitude(a) | (f32_bits(b) & F32_SIGN)); }

// A function's result, or NaN if its argument is NaN.
f32 f32_keep_nan(f32 result, f32 a) { return mix(result, a, f32_isnan(a)); }

// The same for an odd function of slope 1, given its result for |a|. Tiny arguments are their own
// results, which also keeps subnormals.
f32 f32_odd(f32 result, f32 a) {
  uint tiny = f32_bits(1.0 / 16384.0);
  return mix(f32_copysign(result, a), a, f32_magnitude(a) - tiny > F32_INFINITY - tiny);
}
