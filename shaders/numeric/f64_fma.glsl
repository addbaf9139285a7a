// float64 a * b + c with one rounding. The emulation sums in 128 bits, the lowest word first.
#include "numeric/soft_parts.glsl"

uvec4 sum128_add(uvec4 a, uvec4 b, bool carry) {
  uvec4 sum;
  [[unroll]] for (int i = 0; i < 4; ++i) {
    sum[i] = a[i] + b[i] + uint(carry);
    carry = mix(sum[i] < a[i], sum[i] <= a[i], carry);
  }
  return sum;
}

// Shifts by any count, and sets the lowest bit if anything was lost.
uvec4 sum128_shift_sticky(uvec4 a, uint count) {
  count = min(count, 127u);
  uint lost = mix(0u, a.x | a.y, count >= 64u);
  a = mix(a, uvec4(a.zw, 0u, 0u), bvec4(count >= 64u));
  lost |= mix(0u, a.x, (count & 32u) != 0u);
  a = mix(a, uvec4(a.yzw, 0u), bvec4((count & 32u) != 0u));
  uvec4 carried = (a << 1) << (~count & 31u);
  return (a >> (count & 31u)) | uvec4(carried.y | min(lost | carried.x, 1u), carried.zw, 0u);
}

// For the number a * 2^(exponent - 127).
Parts sum128_normalize(bool negative, int exponent, uvec4 a) {
  bool small = wide_is_zero(a.zw);
  a = mix(a, uvec4(0u, 0u, a.xy), bvec4(small));
  uint zeros = wide_leading_zeros(a.zw) & 63u;
  uvec2 high = wide_shift_left(a.zw, zeros) | wide_shift_right(wide_shift_right(a.xy, 1u), 63u - zeros);
  high.x |= uint(!wide_is_zero(wide_shift_left(a.xy, zeros)));
  return Parts(negative, exponent - int(zeros) - mix(0, 64, small), high);
}

uvec2 soft_fma(uvec2 a, uvec2 b, uvec2 c) {
  Parts x = soft_unpack(a);
  Parts y = soft_unpack(b);
  Parts z = soft_unpack(c);
  bool product_negative = x.negative != y.negative;
  bool product_zero = min(x.significand.y, y.significand.y) == 0u;
  bool subtract = product_negative != z.negative;

  // Both terms count units of 2^(exponent - 124), which leaves room for a carry and a sign.
  const int BELOW_ALL = -4096;
  uvec4 product = wide_mul_full(wide_shift_right(x.significand, 2u), y.significand);
  uvec4 addend = uvec4(WIDE_ZERO, wide_shift_right(z.significand, 3u));
  int product_exponent = mix(x.exponent + y.exponent, BELOW_ALL, product_zero);
  int addend_exponent = mix(z.exponent, BELOW_ALL, z.significand.y == 0u);
  bool swap = product_exponent < addend_exponent;
  uvec4 small =
      sum128_shift_sticky(mix(addend, product, bvec4(swap)), uint(abs(product_exponent - addend_exponent)));
  uvec4 sum = sum128_add(mix(product, addend, bvec4(swap)), small ^ mix(0u, ~0u, subtract), subtract);
  bool flipped = int(sum.w) < 0;
  sum = sum128_add(sum ^ mix(0u, ~0u, flipped), uvec4(0u), flipped);
  Parts result = sum128_normalize(mix(product_negative, z.negative, swap) != flipped,
                                  max(product_exponent, addend_exponent) + 3, sum);

  bool zero = result.significand.y == 0u;
  bool product_infinite = max(x.exponent, y.exponent) == 1024;
  bool addend_infinite = z.exponent == 1024;
  bool negative = mix(result.negative, false, zero && subtract);
  negative = mix(mix(negative, z.negative, addend_infinite), product_negative, product_infinite);
  bool invalid = mix(false, mix(addend_infinite && subtract, true, product_zero), product_infinite);
  bool nan = any(bvec4(invalid, soft_is_nan(a), soft_is_nan(b), soft_is_nan(c)));
  return soft_finish(negative, soft_round_magnitude(result.exponent - 1, result.significand), zero,
                     product_infinite || addend_infinite, nan);
}

f64 f64_fma(f64 a, f64 b, f64 c) {
#if NATIVE_FLOAT64 && FUSED_FMA_64
  precise f64 result = fma(a, b, c);
  return result;
#else
  return f64_from_bits(soft_fma(f64_bits(a), f64_bits(b), f64_bits(c)));
#endif
}
