// The regularized incomplete gamma functions P(a, x) and Q(a, x) = 1 - P(a, x).
#include "numeric/f64_erf.glsl"
#include "numeric/f64_gamma.glsl"
#include "numeric/tables/f64_igamma.glsl"

// Each method gives the one of P and Q that may be tiny.
struct GammaTail {
  bool upper;
  Parts value;
};

// Temme's uniform expansion in eta, where eta^2 / 2 = mu - log(1 + mu) and mu = x / a - 1.
// For a >= 32 and |mu| < 1/4, where the other methods would need about sqrt(a) steps.
GammaTail igamma_transition(Parts a, Parts mu) {
  Parts s = ext_div(mu, ext_add(EXT_TWO, mu)), square = ext_square(s);
  Parts series = ext_scale(ext_from_fixed(fixed_atanh_tail(ext_to_fraction(ext_scale(square, 5)))), -1);
  Parts half_eta_square = ext_mul(s, ext_sub(mu, ext_mul(square, series)));
  Parts eta = ext_with_sign(ext_sqrt(ext_scale(half_eta_square, 1)), mu.negative);

  // The sum of b(m) eta^m, where b(m) = ETA_OVER_MU[m] + (m + 2) b(m + 2) / a.
  Parts reciprocal = ext_div(EXT_ONE, a), sum = EXT_ZERO, b = EXT_ZERO, b_before = EXT_ZERO;
  [[dont_unroll]] for (int m = ETA_OVER_MU.length() - 1; m >= 0; m--) {
    Parts next = ext_add(ETA_OVER_MU[m], ext_mul(ext_mul(ext_from_int(m + 2), reciprocal), b_before));
    b_before = b;
    b = next;
    sum = ext_add(ext_mul(sum, eta), b);
  }
  Parts correction = ext_div(ext_mul(sum, ext_sqrt(a)), ext_mul(ext_add(a, b_before), EXT_SQRT_TWO_PI));
  Parts exponent = ext_mul(a, half_eta_square), normal = ext_scale(ext_erfcx(ext_sqrt(exponent)), -1);
  correction.negative = correction.negative != mu.negative;
  return GammaTail(!mu.negative, ext_mul(ext_exp(ext_negate(exponent)), ext_add(normal, correction)));
}

// For a < 1, x < 2 and x^a > 0.6: Q = 1 - x^a / a! (1 + a (the sum of (-x)^k / (k! (a + k)) over k >= 1)).
GammaTail igamma_small_shape(Parts a, Parts x, Parts log_power) {
  Parts excess = ext_expm1(ext_sub(log_power, ext_lgamma1p(a))), term = EXT_ONE, sum = EXT_ZERO;
  [[dont_unroll]] for (int k = 1; k <= 26; k++) {
    term = ext_div(ext_mul(term, x), ext_from_int(-k));
    sum = ext_add(sum, ext_div(term, ext_add(a, ext_from_int(k))));
  }
  return GammaTail(true, ext_abs(ext_add(excess, ext_mul(ext_mul(a, sum), ext_add(EXT_ONE, excess)))));
}

// The sum of x^k / (a (a + 1) ... (a + k)) over k >= 0.
Parts igamma_series(Parts a, Parts x) {
  Parts term = EXT_ONE, sum = EXT_ZERO;
  [[dont_unroll]] for (int k = 0; k < 200 && term.exponent > sum.exponent - 60; k++) {
    term = ext_div(term, ext_add(a, ext_from_int(k)));
    sum = ext_add(sum, term);
    term = ext_mul(term, x);
  }
  return sum;
}

// Legendre's continued fraction, from its far end.
Parts igamma_fraction(Parts a, Parts x) {
  Parts gap = ext_sub(x, a), rest = EXT_ZERO;
  [[dont_unroll]] for (int k = 60; k >= 0; k--) {
    Parts numerator = ext_mul(ext_from_int(k), ext_sub(a, ext_from_int(k)));
    rest =
        ext_div(ext_select(k == 0, EXT_ONE, numerator), ext_add(ext_add(gap, ext_from_int(2 * k + 1)), rest));
  }
  return rest;
}

GammaTail igamma_tail(Parts a, Parts x) {
  Parts mu = ext_div(ext_sub(x, a), a);
  if (a.exponent >= 5 && mu.exponent < -2) return igamma_transition(a, mu);
  Parts log_power = ext_mul(a, ext_log(x));
  bool tiny_power = log_power.negative && log_power.exponent >= -1;
  if (a.exponent < 0 && x.exponent < 1 && !tiny_power) return igamma_small_shape(a, x, log_power);
  bool upper = x.exponent >= 1 && !mu.negative;
  Parts density = ext_exp(ext_sub(ext_sub(log_power, x), ext_lgamma(a)));
  return GammaTail(upper, ext_mul(density, upper ? igamma_fraction(a, x) : igamma_series(a, x)));
}

bool is_below_zero(uvec2 a) { return soft_is_negative(a) && !soft_is_zero(a) && !soft_is_nan(a); }

f64 igamma_result(uvec2 a, uvec2 x, bool upper) {
  GammaTail tail = igamma_tail(ext_from_bits(a), ext_from_bits(x));
  bool all_above = soft_is_zero(x) || soft_is_infinite(a), all_below = soft_is_zero(a) || soft_is_infinite(x);
  if (all_above || all_below) tail = GammaTail(all_below, EXT_ZERO);
  bool undefined = is_below_zero(a) || is_below_zero(x) || (soft_is_zero(a) && soft_is_nan(x));
  undefined = undefined || (all_above == all_below && (soft_is_nan(a) || soft_is_nan(x)));
  undefined =
      undefined || (soft_is_zero(a) && soft_is_zero(x)) || (soft_is_infinite(a) && soft_is_infinite(x));
  return ext_result(ext_select(tail.upper == upper, tail.value, ext_sub(EXT_ONE, tail.value)), undefined,
                    SOFT_NAN);
}

f64 f64_igamma(f64 a, f64 x) { return igamma_result(f64_bits(a), f64_bits(x), false); }

f64 f64_igammac(f64 a, f64 x) { return igamma_result(f64_bits(a), f64_bits(x), true); }
