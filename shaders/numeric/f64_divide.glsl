// Correctly rounded float64 division, and its exact remainder.
#include "numeric/soft_parts.glsl"

// Long division takes up to 18 bits a step, from a float32 estimate that is low by less than two.
// So the remainder stays below twice the divisor, whose leading one is bit 61.
float soft_digit_scale(uvec2 divisor) {
  return (1.0 - 1.0 / 1048576.0) / float(int(divisor.y | 0x20000000u));
}

uint soft_divide_step(inout uvec2 remainder, uvec2 divisor, float scale, uint count) {
  uint digit = uint(int(float(int(remainder.y)) * (scale * float(1 << count))));
  remainder = wide_sub(wide_shift_left(remainder, count), wide_mul(divisor, uvec2(digit, 0u)));
  return digit;
}

uint soft_divide_last_step(inout uvec2 remainder, uvec2 divisor) {
  uvec2 reduced = wide_sub(remainder, divisor);
  bool fits = int(reduced.y) >= 0;
  remainder = mix(remainder, reduced, bvec2(fits));
  return uint(fits);
}

uvec2 soft_div(uvec2 a, uvec2 b) {
  Parts x = soft_unpack(a);
  Parts y = soft_unpack(b);
  uvec2 remainder = wide_shift_right(x.significand, 2u);
  uvec2 divisor = wide_shift_right(y.significand, 2u);
  float scale = soft_digit_scale(divisor);
  uint first = soft_divide_step(remainder, divisor, scale, 18u);
  uint second = soft_divide_step(remainder, divisor, scale, 18u);
  uint third = soft_divide_step(remainder, divisor, scale, 18u);
  third += soft_divide_last_step(remainder, divisor);
  uvec2 quotient = wide_add(uvec2(second << 27, (second >> 5) + (first << 13)), uvec2(third << 9, 0u));
  quotient.x |= min(remainder.x | remainder.y, 1u);
  uvec2 magnitude = soft_round_magnitude(x.exponent - y.exponent - 1, quotient);

  // Finite numbers have exponents below 1024.
  bool zero = mix(x.significand.y == 0u, true, y.exponent == 1024);
  bool infinite = mix(y.significand.y == 0u, true, x.exponent == 1024);
  bool nan = any(bvec3(zero && infinite, soft_is_nan(a), soft_is_nan(b)));
  return soft_finish(soft_is_negative(a ^ b), magnitude, zero, infinite, nan);
}

f64 f64_div(f64 a, f64 b) {
#if NATIVE_FLOAT64 && EXACT_DIVIDE_64
  precise f64 quotient = a / b;
  return quotient;
#else
  return f64_from_bits(soft_div(f64_bits(a), f64_bits(b)));
#endif
}

f64 f64_fmod(f64 a, f64 b) {
  uvec2 top = f64_bits(a);
  uvec2 bottom = f64_bits(b);
  Parts x = soft_unpack(top);
  Parts y = soft_unpack(bottom);
  uvec2 remainder = wide_shift_right(x.significand, 2u);
  uvec2 divisor = wide_shift_right(y.significand, 2u);
  float scale = soft_digit_scale(divisor);
  bool nan = any(bvec3(!soft_is_finite(top), soft_is_nan(bottom), soft_is_zero(bottom)));
  [[dont_unroll]] for (int left = mix(x.exponent - y.exponent, 0, nan); left > 0; left -= 18) {
    soft_divide_step(remainder, divisor, scale, uint(min(left, 18)));
  }
  soft_divide_last_step(remainder, divisor);
  uvec2 bits = soft_round(soft_normalize(x.negative, y.exponent + 2, remainder));
  bits = mix(bits, top, bvec2(wide_less(soft_abs(top), soft_abs(bottom))));
  return f64_from_bits(mix(bits, SOFT_NAN, bvec2(nan)));
}
