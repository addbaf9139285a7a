// atan, atan2, asin and acos, all as the angle of a point.
#include "numeric/tables/f64_atan.glsl"
#include "numeric/tables/f64_constants.glsl"

Parts ext_atan2(Parts y, Parts x) {
  bool steep = ext_is_smaller(x, y) && !ext_is_zero(y);
  Parts r = ext_mark_zero(ext_abs(ext_div(ext_select(steep, x, y), ext_select(steep, y, x))));
  Parts from_axis = ext_mul(r, ext_from_fixed(fixed_atan_slope(ext_to_fraction(ext_square(r)))));
  Parts axis = ext_select(steep, ext_scale(EXT_PI, -1), ext_select(x.negative, EXT_PI, EXT_ZERO));
  return ext_with_sign(ext_add(axis, ext_with_sign(from_axis, steep != x.negative)), y.negative);
}

// Puts an infinity so far out that no finite number counts beside it.
Parts far_if_infinite(uvec2 a) { return ext_scale(ext_from_bits(a), soft_is_finite(a) ? 0 : 2000); }

f64 f64_atan2(f64 y, f64 x) {
  uvec2 a = f64_bits(y), b = f64_bits(x);
  return ext_result(ext_atan2(far_if_infinite(a), far_if_infinite(b)), soft_is_nan(a) || soft_is_nan(b),
                    SOFT_NAN);
}

f64 f64_atan(f64 x) {
  uvec2 bits = f64_bits(x);
  return ext_result(ext_atan2(ext_from_bits(bits), EXT_ONE), soft_is_nan(bits), bits);
}

// sqrt(1 - x^2).
Parts other_leg(Parts x) { return ext_sqrt(ext_mul(ext_sub(EXT_ONE, x), ext_add(EXT_ONE, x))); }

f64 f64_asin(f64 x) {
  Parts leg = ext_from_bits(f64_bits(x));
  return ext_result(ext_atan2(leg, other_leg(leg)), bits_exceeds_one(f64_bits(x)), SOFT_NAN);
}

f64 f64_acos(f64 x) {
  Parts leg = ext_from_bits(f64_bits(x));
  return ext_result(ext_atan2(other_leg(leg), leg), bits_exceeds_one(f64_bits(x)), SOFT_NAN);
}
