// Correctly rounded float32 division and square root. Where the driver's own are loose, they give
// an estimate that an exact integer remainder corrects.
#include "numeric/f32_parts.glsl"

// Rounds the number nearest * 2^(exponent - 31), which is off by less than one unit, in the direction
// of the remainder's sign.
uint f32_round_with_remainder(int exponent, int nearest, int remainder) {
  return f32_round_magnitude(f32_normalize(exponent - 1, uint(2 * nearest + sign(remainder))));
}

// Keeps subnormal operands and quotients on every driver.
f32 f32_div_gradual(f32 a, f32 b) {
  Parts32 x = f32_unpack(a);
  Parts32 y = f32_unpack(b);
  int dividend = int(x.significand >> 8);
  int divisor = int(y.significand >> 8) | 0x800000;
  float inverse = 1.0 / float(divisor);
  int quotient = int(float(dividend) * 33554432.0 * inverse);
  int remainder = (dividend << 25) - quotient * divisor;
  int correction = int(roundEven(float(remainder) * inverse));
  uint bits = f32_round_with_remainder(x.exponent - y.exponent + 6, quotient + correction,
                                       remainder - correction * divisor);

  uint top = f32_magnitude(a);
  uint bottom = f32_magnitude(b);
  bits = mix(bits, 0u, bottom == F32_INFINITY);
  bits = mix(bits, F32_INFINITY, top == F32_INFINITY || bottom == 0u);
  bool indeterminate = mix(false, !f32_is_regular(a), top == bottom);
  bits = mix(bits, F32_NAN, max(top, bottom) > F32_INFINITY || indeterminate);
  return f32_signed(f32_signbit(a) != f32_signbit(b), bits);
}

#if EXACT_DIVIDE_32
f32 f32_div(f32 a, f32 b) {
  precise f32 quotient = a / b;
  return quotient;
}

f32 f32_sqrt(f32 a) {
  // A flushed subnormal would give 0 for a root near 1e-20. It counts units of 2^-149.
  uint bits = f32_bits(a);
  bool subnormal = bits - 1u < F32_SMALLEST_NORMAL;
  f32 root = sqrt(mix(a, float(int(bits) * 2), subnormal));
  uint root_bits = f32_bits(root) - mix(0u, 75u << 23, subnormal);
  return f32_from_bits(mix(root_bits, F32_NAN, bits > F32_SIGN));
}
#else
f32 f32_div(f32 a, f32 b) { return f32_div_gradual(a, b); }

f32 f32_sqrt(f32 a) {
  Parts32 x = f32_unpack(a);
  int square = (int(x.significand >> 8) | 0x800000) << (1 + (x.exponent & 1));
  float inverse = inversesqrt(float(square));
  int root = int(float(square) * 4096.0 * inverse);
  root += int(roundEven(float((square << 24) - root * root) * inverse * (1.0 / 8192.0)));
  uint bits = f32_round_with_remainder((x.exponent >> 1) + 7, root, (square << 24) - root * root);
  bits = mix(f32_bits(a), bits, f32_is_regular(a));
  return f32_from_bits(mix(bits, F32_NAN, f32_bits(a) > F32_SIGN));
}
#endif
