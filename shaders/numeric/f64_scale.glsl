// A float64's power of two: changing it, and splitting it off.
#include "numeric/soft_parts.glsl"

// Neither zero, infinite nor NaN.
bool soft_is_regular(uvec2 a) { return mix(soft_is_finite(a), false, soft_is_zero(a)); }

f64 f64_ldexp(f64 a, int power) {
  uvec2 bits = f64_bits(a);
  Parts parts = soft_unpack(bits);
  parts.exponent += clamp(power, -4096, 4096);
  return f64_from_bits(mix(bits, soft_round(parts), bvec2(soft_is_finite(bits))));
}

f64 f64_frexp_mantissa(f64 a) {
  uvec2 bits = f64_bits(a);
  uvec2 mantissa = wide_shift_right(soft_unpack(bits).significand, 11u);
  mantissa.y += (1021u << 20) | (bits.y & SOFT_SIGN);
  return f64_from_bits(mix(bits, mantissa, bvec2(soft_is_regular(bits))));
}

int f64_frexp_exponent(f64 a) {
  return mix(0, soft_unpack(f64_bits(a)).exponent + 1, soft_is_regular(f64_bits(a)));
}
