// The correctly rounded float64 square root.
#include "numeric/soft_parts.glsl"

// A float32 estimate and two Newton steps give 26, 42 and 54 bits after the point. Each residual
// is small, so its low 64 bits are all of it.
uvec2 soft_sqrt(uvec2 a) {
  Parts x = soft_unpack(a);
  uvec2 square = wide_shift_right(x.significand, uint(11 - (x.exponent & 1)));  // 1 to 4, in 2^-52
  float estimate = max(float(int(wide_shift_right(square, 24u).x)) * (1.0 / 268435456.0), 1.0);
  float inverse = inversesqrt(estimate);

  uint first = uint(int(estimate * inverse * 67108864.0));
  uvec2 residual = wide_sub(square, wide_product(first, first));
  float correction = float(int(wide_shift_right(residual, 8u).x)) * inverse * (1.0 / 8.0);
  uvec2 root = wide_add(uvec2(first << 16, first >> 16), wide_from_int(int(correction)));

  residual = wide_sub(uvec2(0u, square.x), wide_mul(root, root));
  correction = float(int(wide_shift_right(residual, 20u).x)) * inverse * (1.0 / 2048.0);
  root = wide_add(wide_shift_left(root, 12u), wide_from_int(int(roundEven(correction))));

  // The root is now off by less than one unit, in the direction of the residual's sign.
  residual = wide_sub(uvec2(0u, square.x << 24), wide_mul(root, root));
  int direction = (int(residual.y) >> 31) | int(!wide_is_zero(residual));
  uvec2 bits =
      soft_pack((x.exponent >> 1) + 1022, wide_add(wide_shift_left(root, 8u), wide_from_int(direction)));
  bool zero = x.significand.y == 0u;
  bits = mix(bits, a, bvec2(x.exponent == 1024 || zero));
  return mix(bits, SOFT_NAN, bvec2(mix(x.negative, false, zero)));
}

f64 f64_sqrt(f64 a) {
#if NATIVE_FLOAT64 && EXACT_DIVIDE_64
  return f64_from_bits(mix(f64_bits(sqrt(a)), SOFT_NAN, bvec2(wide_less(uvec2(0u, SOFT_SIGN), f64_bits(a)))));
#else
  return f64_from_bits(soft_sqrt(f64_bits(a)));
#endif
}
