// float64 sums and products. The emulated ones are short and have no branches, because drivers
// inline every call.
#include "numeric/f64_sign.glsl"

#if NATIVE_FLOAT64
f64 f64_add(f64 a, f64 b) {
  precise f64 sum = a + b;
  return sum;
}

f64 f64_sub(f64 a, f64 b) {
  precise f64 difference = a - b;
  return difference;
}

f64 f64_mul(f64 a, f64 b) {
  precise f64 product = a * b;
  return product;
}
#else
f64 f64_add(f64 a, f64 b) {
  bvec2 swap = bvec2(wide_less(soft_abs(a), soft_abs(b)));
  uvec2 large = mix(a, b, swap);
  uvec2 small = mix(b, a, swap);
  bool subtract = soft_is_negative(a ^ b);
  int field = soft_field(large);
  uvec2 addend =
      soft_shift_sticky(wide_shift_left(soft_significand(small), 9u), uint(field - soft_field(small)));
  uvec2 sum = wide_add(wide_shift_left(soft_significand(large), 9u), wide_negate_if(subtract, addend));
  // A subnormal sum is exact, so normalizing just stops at the lowest exponent.
  int shift = min(int(wide_leading_zeros(sum)) - 1, field);
  uvec2 magnitude = soft_pack(field - shift, wide_shift_left(sum, uint(shift)));

  bool zero = wide_is_zero(sum);
  bool cancelled = zero && subtract;
  bool infinite = field == 0x7FF;
  bool nan = mix(infinite && cancelled, true, soft_is_nan(large));
  return soft_finish(mix(soft_is_negative(large), false, cancelled), magnitude, zero, infinite, nan);
}

f64 f64_sub(f64 a, f64 b) { return f64_add(a, f64_neg(b)); }

f64 f64_mul(f64 a, f64 b) {
  bvec2 swap = bvec2(wide_less(soft_abs(a), soft_abs(b)));
  uvec2 large = mix(a, b, swap);
  uvec2 small = mix(b, a, swap);
  // If the larger factor is subnormal too, the product is zero whether it is normalized or not.
  int field = soft_field(large);
  Parts factor = soft_unpack(small);
  uvec4 product =
      wide_mul_full(wide_shift_left(uvec2(large.x, large.y | 0x100000u), 11u), factor.significand);
  product.z |= min(product.x | product.y, 1u);
  uvec2 magnitude = soft_round_magnitude(field - 1023 + factor.exponent, product.zw);

  bool zero = factor.significand.y == 0u;
  bool infinite = field == 0x7FF;
  bool nan = mix(infinite && zero, true, soft_is_nan(large));
  return soft_finish(soft_is_negative(a ^ b), magnitude, zero, infinite, nan);
}
#endif

// a * b + c, fused or not, whichever is faster.
f64 f64_mad(f64 a, f64 b, f64 c) {
#if NATIVE_FLOAT64 && FUSED_FMA_64
  return fma(a, b, c);
#else
  return f64_add(f64_mul(a, b), c);
#endif
}
