// The exact remainder of float32 division, with the sign of the dividend.
#include "numeric/f32_parts.glsl"

f32 f32_fmod(f32 a, f32 b) {
  Parts32 x = f32_unpack(a);
  Parts32 y = f32_unpack(b);
  int remainder = int(x.significand >> 8);
  int divisor = int(y.significand >> 8) | 0x800000;
  // Long division, 18 bits a round. Each digit is estimated low, by less than two.
  float inverse = (1.0 - 1.0 / 1048576.0) / float(divisor);
  [[dont_unroll]] for (int left = x.exponent - y.exponent; left > 0; left -= 18) {
    int count = min(left, 18);
    remainder = (remainder << count) - int(float(remainder) * float(1 << count) * inverse) * divisor;
  }
  remainder -= mix(0, divisor, remainder >= divisor);
  uint bits = f32_round_magnitude(f32_normalize(y.exponent + 8, uint(remainder)));
  bits = mix(bits, f32_magnitude(a), f32_magnitude(a) < f32_magnitude(b));
  bool bad_divisor = f32_magnitude(b) - 1u >= F32_INFINITY;
  return f32_signed(f32_signbit(a), mix(bits, F32_NAN, !f32_isfinite(a) || bad_divisor));
}
