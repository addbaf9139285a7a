// sin, cos and tan.
#include "numeric/extended_sin.glsl"
#include "numeric/native_parts.glsl"

f64 sin_of_any(uvec2 x, bool cosine) {
  return ext_result(ext_sin(angle_from_radians(ext_from_bits(x)), cosine), !soft_is_finite(x), SOFT_NAN);
}

#if NATIVE_FLOAT64
// For 0 <= x < 2^20, where the products with the first three parts of pi / 2 are exact.
double native_sin(double x, bool cosine) {
  int quarters = native_nearest(x * 0.6366197723675814lf);
  precise dvec4 turned = double(quarters) * HALF_PI;
  precise double first = x - turned.x, second = first - turned.y, third = second - turned.z;
  precise double lost = ((first - second) - turned.y) + ((second - third) - turned.z) - turned.w;
  precise double r = third + lost, low = (third - r) + lost, square = r * r;
  quarters += int(cosine);
  precise double result;
  if ((quarters & 1) == 0) {
    result = r + (r * square * native_sin_tail(square) + low);
  } else {
    result = 1.0lf - (0.5lf * square - (square * square * native_cos_tail(square) - r * low));
  }
  return native_negate_if((quarters & 2) != 0, result);
}

f64 sin_or_cos(f64 x, bool cosine) {
  uvec2 bits = f64_bits(x);
  if (soft_abs(bits).y >= ((1023u + 20u) << 20)) return sin_of_any(bits, cosine);
  double result = native_sin(native_abs(x), cosine);
  return cosine ? result : native_keep_tiny_and_nan(x, native_negate_if(soft_is_negative(bits), result));
}
#else
f64 sin_or_cos(f64 x, bool cosine) { return sin_of_any(x, cosine); }
#endif

f64 f64_sin(f64 x) { return sin_or_cos(x, false); }

f64 f64_cos(f64 x) { return sin_or_cos(x, true); }

f64 f64_tan(f64 x) {
  uvec2 bits = f64_bits(x);
  return ext_result(ext_tan(angle_from_radians(ext_from_bits(bits))), !soft_is_finite(bits), SOFT_NAN);
}
