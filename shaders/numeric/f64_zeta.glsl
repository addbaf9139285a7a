// Hurwitz's zeta function, the sum of (q + k)^-s over k >= 0, and polygamma.
#include "numeric/f64_gamma.glsl"
#include "numeric/f64_pow.glsl"
#include "numeric/tables/f64_zeta.glsl"

const int ZETA_DIRECT_TERMS = 10;

// For s > 1 and q > 0: the first terms one by one, and Euler and Maclaurin's formula for the rest.
Parts ext_zeta_of_positive(Parts s, Parts q) {
  Parts sum = EXT_ZERO, term = EXT_ZERO, base;
  [[dont_unroll]] for (int k = 0; k <= ZETA_DIRECT_TERMS; k++) {
    sum = ext_add(sum, term);
    base = ext_add(q, ext_from_int(k));
    term = ext_pow(base, ext_negate(s));
  }
  // Where the formula would diverge, the rest is below 2^-57 of the sum.
  if (ext_is_smaller(ext_scale(base, 2), s)) return sum;
  Parts rest = ext_add(ext_div(base, ext_sub(s, EXT_ONE)), EXT_HALF);
  Parts reciprocal = ext_div(EXT_ONE, base), rising = EXT_ONE;
  [[dont_unroll]] for (int k = 0; k < 2 * EULER_MACLAURIN.length(); k++) {
    rising = ext_mul(rising, ext_mul(ext_add(s, ext_from_int(k)), reciprocal));
    if ((k & 1) == 0) rest = ext_add(rest, ext_mul(rising, EULER_MACLAURIN[k >> 1]));
  }
  return ext_add(sum, ext_mul(term, rest));
}

// A negative q needs an integer s. With f = q - floor(q), the terms of negative base then sum to
// (-1)^s (zeta(s, 1 - f) - zeta(s, 1 - q)), however many they are.
Parts ext_zeta(Parts s, Parts q) {
  Parts below = ext_select(q.exponent < 0, ext_abs(q), ext_normalize(false, 0, soft_abs(ext_low_bits(q))));
  Parts sum = EXT_ZERO;
  [[dont_unroll]] for (int part = q.negative ? 0 : 2; part < 3; part++) {
    Parts start = ext_select(part == 0, below, ext_sub(EXT_ONE, ext_select(part == 1, below, q)));
    bool subtract = q.negative && part != 1 && ext_is_odd(s) == (part == 0);
    sum = ext_add(sum, ext_with_sign(ext_zeta_of_positive(s, ext_select(q.negative, start, q)), subtract));
  }
  return sum;
}

f64 zeta_result(Parts factor, uvec2 s_bits, uvec2 q_bits) {
  Parts s = ext_from_bits(s_bits), q = ext_from_bits(q_bits);
  uvec2 result = soft_round(ext_mul(factor, ext_select(q_bits == SOFT_INFINITY, EXT_ZERO, ext_zeta(s, q))));
  bool undefined = soft_is_nan(s_bits) || soft_is_nan(q_bits) || (q.negative && !ext_is_integer(s));
  result = bits_select(undefined, SOFT_NAN, result);
  bool at_pole = s_bits == ONE_BITS || (is_gamma_pole(q) && !soft_is_nan(q_bits));
  result = bits_select(at_pole, bits_with_sign(SOFT_INFINITY, factor.negative), result);
  bool below_one = int(s_bits.y) < int(ONE_BITS.y) && !soft_is_nan(s_bits);
  return f64_from_bits(bits_select(below_one, SOFT_NAN, result));
}

f64 f64_zeta(f64 s, f64 q) { return zeta_result(EXT_ONE, f64_bits(s), f64_bits(q)); }

// The derivative of lgamma of an integer order of at least 2: (-1)^order (order - 1)! zeta(order, x).
f64 f64_lgamma_derivative(f64 order, f64 x) {
  Parts s = ext_from_bits(f64_bits(order));
  return zeta_result(ext_with_sign(ext_exp(ext_lgamma(s)), ext_is_odd(s)), f64_bits(order), f64_bits(x));
}
