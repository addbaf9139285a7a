// erf, erfc and erfcx(x) = exp(x^2) erfc(x).
#include "numeric/extended_exp.glsl"
#include "numeric/f64_divide.glsl"
#include "numeric/native_exp.glsl"
#include "numeric/tables/f64_erf.glsl"

// Of |x|.
Parts ext_erfcx(Parts x) {
  Parts u = ext_div(EXT_THREE, ext_add(ext_abs(x), EXT_THREE));
  return ext_mul(u, ext_from_fixed(fixed_erfcx_slope(ext_to_fraction(u))));
}

// exp(a * b), without rounding the product.
Parts ext_exp_product(Parts a, Parts b) { return ext_exp2(quad_mul(a, quad_mul(b, QUAD_LOG2E))); }

// Of |x|.
Parts ext_erfc(Parts x) { return ext_mul(ext_exp_product(ext_negate(x), x), ext_erfcx(x)); }

f64 f64_erfc(f64 x) {
  uvec2 bits = f64_bits(x);
  Parts tail = ext_erfc(ext_from_bits(bits));
  return ext_result(ext_select(soft_is_negative(bits), ext_sub(EXT_TWO, tail), tail), soft_is_nan(bits),
                    bits);
}

f64 f64_erfcx(f64 x) {
  uvec2 bits = f64_bits(x);
  Parts parts = ext_from_bits(bits), value = ext_erfcx(parts);
  if (parts.negative) value = ext_sub(ext_scale(ext_exp_product(parts, parts), 1), value);
  return ext_result(ext_select(bits == SOFT_INFINITY, EXT_ZERO, value), soft_is_nan(bits), bits);
}

#if NATIVE_FLOAT64
f64 f64_erf(f64 x) {
  uvec2 bits = f64_bits(x);
  // Through the bits where a driver might flush the result.
  if (soft_abs(bits).y < (64u << 20))
    return f64_from_bits(soft_round(ext_mul(soft_unpack(bits), EXT_TWO_OVER_SQRT_PI)));
  double a = native_limit(native_abs(x), 6.0lf);
  precise double result;
  if (a < 1.0lf) {
    result = a + a * native_erf_tail(a * a);
  } else {
    result = 1.0lf - native_exp_moderate(-a * a) * native_erfcx(f64_div(a - 3.0lf, a + 3.0lf));
  }
  return native_keep_nan(x, native_negate_if(soft_is_negative(bits), result));
}
#else
f64 f64_erf(f64 x) {
  Parts parts = ext_from_bits(x), value;
  if (parts.exponent < 0) {
    value = ext_mul(parts, ext_from_fixed(fixed_erf_slope(ext_to_fraction(ext_square(parts)))));
  } else {
    value = ext_with_sign(ext_sub(EXT_ONE, ext_erfc(parts)), parts.negative);
  }
  return ext_result(value, soft_is_nan(x), x);
}
#endif
