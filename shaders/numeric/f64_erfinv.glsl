// erfinv and ndtri, by polynomials in w = -log(1 - x^2).
#include "numeric/extended_log.glsl"
#include "numeric/tables/f64_erfinv.glsl"

// erfinv(x), given 1 - x^2. Only a caller that sets `deep` reaches a w of 64 or more.
Parts ext_erfinv(Parts x, Parts complement, bool deep) {
  Parts w = ext_abs(ext_log(complement));
  if (w.exponent < 2)
    return ext_mul(x, ext_from_fixed(fixed_erfinv_center(ext_to_fraction(ext_scale(w, -2)))));
  Parts v = ext_sqrt(w);
  uvec2 u = wide_shift_left(v.significand, 1u), slope;
  if (deep && v.exponent >= 3) {
    slope = v.exponent == 3 ? fixed_erfinv_from_8(u) : fixed_erfinv_from_16(u);
  } else {
    slope = v.exponent == 1 ? fixed_erfinv_from_2(u) : fixed_erfinv_from_4(u);
  }
  return ext_mul(ext_mul(x, v), ext_from_fixed(slope));
}

f64 f64_erfinv(f64 x) {
  uvec2 bits = f64_bits(x);
  Parts a = ext_from_bits(soft_abs(bits));
  return ext_result_between_poles(ext_erfinv(a, ext_mul(ext_sub(EXT_ONE, a), ext_add(EXT_ONE, a)), false),
                                  bits);
}

f64 f64_ndtri(f64 probability) {
  uvec2 bits = f64_bits(probability);
  Parts p = ext_from_bits(bits);
  Parts root =
      ext_erfinv(ext_sub(ext_scale(p, 1), EXT_ONE), ext_scale(ext_mul(p, ext_sub(EXT_ONE, p)), 2), true);
  bool at_an_end = ext_is_zero(p) || bits == ONE_BITS;
  uvec2 special = bits_select(at_an_end, bits_with_sign(SOFT_INFINITY, ext_is_zero(p)), SOFT_NAN);
  return ext_result(ext_scale(ext_mul(root, EXT_SQRT_HALF), 1), at_an_end || bits.y >= ONE_BITS.y, special);
}
