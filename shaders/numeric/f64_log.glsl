// log, log2, log10 and log1p.
#include "numeric/extended_log.glsl"
#include "numeric/f64_divide.glsl"
#include "numeric/native_parts.glsl"

// Sets the results at and beyond the ends of the domain, whose lower end is the pole.
f64 log_result_from(f64 value, uvec2 x, bool at_pole, bool below_pole) {
  uvec2 result = bits_select(soft_is_finite(x), f64_bits(value), x);
  result = bits_select(below_pole, SOFT_NAN, result);
  return f64_from_bits(bits_select(at_pole, bits_with_sign(SOFT_INFINITY, true), result));
}

f64 log_result(f64 value, uvec2 x) { return log_result_from(value, x, soft_is_zero(x), soft_is_negative(x)); }

f64 log1p_result(f64 value, uvec2 x) {
  value = f64_from_bits(bits_select(soft_is_zero(x), x, f64_bits(value)));
  return log_result_from(value, x, x == bits_with_sign(ONE_BITS, true),
                         soft_is_negative(x) && bits_exceeds_one(x));
}

#if NATIVE_FLOAT64
// 2^whole * (1 + f) * e^excess.
struct NativeLogArgument {
  double whole;
  double f;
  double excess;
};

NativeLogArgument native_log_argument(double x) {
  Parts parts = soft_unpack(f64_bits(x));
  bool halve = parts.significand.y >= 0xB504F334u;
  uvec2 bits = wide_shift_right(parts.significand, 11u) + uvec2(0u, (1022u - uint(halve)) << 20);
  precise double f = f64_from_bits(bits) - 1.0lf;
  return NativeLogArgument(double(parts.exponent + int(halve)), f, 0.0lf);
}

// The logarithm to the base in which 2 and e have these logarithms, each in two parts.
double native_log(NativeLogArgument argument, dvec2 log_of_2, dvec2 log_of_e) {
  double f = argument.f, s = f64_div(f, 2.0lf + f), half_square = 0.5lf * f * f;
  precise double tail =
      s * (half_square + 2.0lf * s * s * native_atanh_tail(s * s)) + argument.excess - half_square;
  // The leading products are exact, and what their sum loses is added back.
  double f_head = f64_from_bits(uvec2(0u, f64_bits(f).y));
  precise double octaves = argument.whole * log_of_2.x, within = f_head * log_of_e.x, head = octaves + within;
  precise double small = (octaves - head) + within + argument.whole * log_of_2.y + f_head * log_of_e.y;
  precise double result = head + (small + ((f - f_head) + tail) * (log_of_e.x + log_of_e.y));
  return result;
}

const dvec2 EXACTLY_ONE = dvec2(1.0lf, 0.0lf);

f64 f64_log(f64 x) { return log_result(native_log(native_log_argument(x), LN2, EXACTLY_ONE), f64_bits(x)); }

f64 f64_log2(f64 x) {
  return log_result(native_log(native_log_argument(x), EXACTLY_ONE, LOG2E), f64_bits(x));
}

f64 f64_log10(f64 x) {
  return log_result(native_log(native_log_argument(x), LOG10_OF_2, LOG10E), f64_bits(x));
}

f64 f64_log1p(f64 x) {
  precise double sum = 1.0lf + x, lost = x - (sum - 1.0lf);
  NativeLogArgument argument = native_log_argument(sum);
  bool near_zero = argument.whole == 0.0lf;
  argument.f = mix(argument.f, x, near_zero);
  argument.excess = mix(lost * double(1.0 / float(min(sum, 1e30lf))), 0.0lf, near_zero);
  return log1p_result(native_keep_tiny_and_nan(x, native_log(argument, LN2, EXACTLY_ONE)), f64_bits(x));
}
#else
f64 f64_log(f64 x) { return log_result(soft_round(ext_log(ext_from_bits(x))), x); }

f64 f64_log2(f64 x) { return log_result(soft_round(ext_mul(ext_log(ext_from_bits(x)), EXT_LOG2E)), x); }

f64 f64_log10(f64 x) { return log_result(soft_round(ext_mul(ext_log(ext_from_bits(x)), EXT_LOG10E)), x); }

f64 f64_log1p(f64 x) { return log1p_result(soft_round(ext_log1p(ext_from_bits(x))), x); }
#endif
