// lgamma and digamma. Arguments below 8 are stepped into [1, 2), larger ones take Stirling's series, and
// negative ones are reflected.
#include "numeric/extended_log.glsl"
#include "numeric/extended_sin.glsl"
#include "numeric/tables/f64_gamma.glsl"

bool is_stirling_range(Parts x) { return x.exponent >= 3; }

// Zero and the negative integers.
bool is_gamma_pole(Parts x) { return ext_is_zero(x) || (x.negative && ext_is_integer(x)); }

// A positive x below 8 as whole + fraction. Gamma(x) is gamma(1 + fraction) times the product of
// fraction + k for 0 < k < whole, or else divided by x.
struct GammaSteps {
  int whole;
  Parts fraction;
};

GammaSteps gamma_steps(Parts x) {
  int whole = int(x.significand.y >> 1 >> clamp(30 - x.exponent, 0, 31));
  return GammaSteps(whole, ext_sub(x, ext_from_int(whole)));
}

uvec2 stirling_argument(Parts reciprocal) { return ext_to_fraction(ext_scale(ext_square(reciprocal), 6)); }

// lgamma(1 + u), for u in [0, 1).
Parts ext_lgamma1p(Parts u) {
  return ext_mul(ext_mul(u, ext_sub(u, EXT_ONE)), ext_from_fixed(fixed_lgamma_core(ext_to_fraction(u))));
}

// Of a positive x.
Parts ext_lgamma(Parts x) {
  Parts argument = x, weight = EXT_ONE, rest;
  if (is_stirling_range(x)) {
    Parts reciprocal = ext_div(EXT_ONE, x);
    Parts tail = ext_mul(reciprocal, ext_from_fixed(fixed_lgamma_tail(stirling_argument(reciprocal))));
    weight = ext_sub(x, EXT_HALF);
    rest = ext_sub(ext_add(tail, EXT_LOG_SQRT_TWO_PI), x);
  } else {
    GammaSteps steps = gamma_steps(x);
    rest = ext_lgamma1p(steps.fraction);
    weight.negative = steps.whole == 0;
    argument = ext_select(steps.whole == 0, x, EXT_ONE);
    [[dont_unroll]] for (int k = 1; k < steps.whole; k++)
      argument = ext_mul(argument, ext_sub(x, ext_from_int(k)));
  }
  return ext_add(ext_mul(weight, ext_log(argument)), rest);
}

f64 f64_lgamma(f64 x) {
  uvec2 bits = f64_bits(x);
  Parts parts = ext_from_bits(bits), value = ext_lgamma(ext_abs(parts));
  if (parts.negative) {
    Parts product = ext_mul(ext_mul(parts, ext_sin(angle_from_half_turns(parts), false)), EXT_TWO_OVER_PI);
    value = ext_negate(ext_add(ext_log(ext_scale(product, -1)), value));
  }
  bool is_special = is_gamma_pole(parts) || !soft_is_finite(bits);
  return ext_result(value, is_special, bits_select(soft_is_nan(bits), bits, SOFT_INFINITY));
}

// Of a positive x.
Parts ext_digamma(Parts x) {
  if (is_stirling_range(x)) {
    Parts reciprocal = ext_div(EXT_ONE, x);
    Parts tail = ext_mul(reciprocal, ext_from_fixed(fixed_digamma_tail(stirling_argument(reciprocal))));
    return ext_sub(ext_log(x), ext_mul(reciprocal, ext_add(tail, EXT_HALF)));
  }
  GammaSteps steps = gamma_steps(x);
  Parts slope = ext_from_fixed(fixed_digamma_core(ext_to_fraction(steps.fraction)));
  Parts sum = ext_mul(ext_sub(steps.fraction, EXT_DIGAMMA_ROOT_FRACTION), slope);
  Parts numerator = ext_with_sign(EXT_ONE, steps.whole == 0);
  [[dont_unroll]] for (int k = min(steps.whole, 1); k < max(steps.whole, 1); k++) {
    sum = ext_add(sum, ext_div(numerator, ext_sub(x, ext_from_int(k))));
  }
  return sum;
}

f64 f64_digamma(f64 x) {
  uvec2 bits = f64_bits(x);
  Parts parts = ext_from_bits(bits);
  Parts value = ext_digamma(ext_select(parts.negative, ext_sub(EXT_ONE, parts), parts));
  if (parts.negative) {
    Angle angle = angle_from_half_turns(parts);
    value = ext_sub(value, ext_div(ext_mul(EXT_PI, ext_sin(angle, true)), ext_sin(angle, false)));
  }
  uvec2 special = bits_select(parts.negative, SOFT_NAN, bits);
  special = bits_select(ext_is_zero(parts), bits_with_sign(SOFT_INFINITY, !parts.negative), special);
  return ext_result(value, is_gamma_pole(parts) || !soft_is_finite(bits), special);
}
