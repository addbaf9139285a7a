// pow, as 2^(y log2 |x|). The product reaches 1075, so the logarithm needs 66 good bits.
#include "numeric/extended_exp.glsl"
#include "numeric/extended_log.glsl"

const Parts JUST_BELOW_ONE = Parts(false, -1, uvec2(0u, ~0u));

// With s = f / (2 + f) and q = 2 s / log(2), log2(1 + f) is q plus a tail of at most 1 % of it.
// So only q needs more than extended precision, which a second step of long division gives.
Quad quad_log2(Parts x) {
  LogArgument argument = log_argument(x);
  Quad numerator = quad_mul(ext_scale(argument.f, 1), QUAD_LOG2E);
  Parts denominator = ext_add(EXT_TWO, argument.f), reciprocal = ext_div(EXT_ONE, denominator);
  // A first quotient that is a little too small leaves a remainder of known sign and size.
  Parts first = ext_mul(ext_mul(quad_head(numerator), reciprocal), JUST_BELOW_ONE);
  Parts remainder = quad_head(quad_add(numerator, quad_mul(ext_negate(first), quad_from(denominator))));
  Parts second = ext_mul(remainder, reciprocal), q = ext_add(first, second);
  Parts square = ext_scale(ext_square(ext_mul(q, EXT_LN2)), -2);
  Parts series = ext_scale(ext_from_fixed(fixed_atanh_tail(ext_to_fraction(ext_scale(square, 5)))), -2);
  Quad fraction = quad_add(quad_from(first), quad_from(ext_add(second, ext_mul(ext_mul(q, square), series))));
  if (argument.whole == 0) return fraction;
  return quad_add(quad_from(ext_from_int(argument.whole)), fraction);
}

// |x|^y.
Parts ext_pow(Parts x, Parts y) { return ext_exp2(quad_mul(y, quad_log2(x))); }

f64 f64_pow(f64 base, f64 exponent) {
  uvec2 x = f64_bits(base), y = f64_bits(exponent);
  Parts y_parts = ext_from_bits(y);
  uvec2 result = soft_round(ext_pow(ext_from_bits(x), y_parts));

  bool at_an_end = soft_is_zero(x) || soft_is_infinite(x);
  result = bits_select(at_an_end, bits_select(soft_is_zero(x) == y_parts.negative, SOFT_INFINITY, WIDE_ZERO),
                       result);
  result = bits_with_sign(result, soft_is_negative(x) && ext_is_odd(y_parts));
  bool undefined = soft_is_negative(x) && !ext_is_integer(y_parts) && !at_an_end;
  result = bits_select(undefined || soft_is_nan(x) || soft_is_nan(y), SOFT_NAN, result);
  return f64_from_bits(bits_select(x == ONE_BITS || soft_is_zero(y), ONE_BITS, result));
}
