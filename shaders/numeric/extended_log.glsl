// Natural logarithms in extended precision: log(1 + f) = 2 atanh(s), where s = f / (2 + f).
#include "numeric/tables/f64_constants.glsl"
#include "numeric/tables/f64_log.glsl"

// 2^whole * (1 + f), with 1 + f between 1 / sqrt(2) and sqrt(2).
struct LogArgument {
  int whole;
  Parts f;
};

LogArgument log_argument(Parts x) {
  bool halve = x.significand.y >= 0xB504F334u;
  uvec2 fraction = bits_select(halve, x.significand, wide_shift_left(x.significand, 1u));
  return LogArgument(x.exponent + int(halve), ext_from_signed(fraction, 64));
}

Parts log_value(LogArgument argument) {
  Parts s = ext_div(argument.f, ext_add(EXT_TWO, argument.f));
  uvec2 u = ext_to_fraction(ext_scale(ext_square(s), 5));
  Parts slope = ext_from_fixed(fixed_mad(fixed_atanh_tail(u), wide_shift_right(u, 7u), FIXED_ONE));
  return ext_add(ext_mul(ext_from_int(argument.whole), EXT_LN2), ext_scale(ext_mul(s, slope), 1));
}

// Of |x|.
Parts ext_log(Parts x) { return log_value(log_argument(x)); }

LogArgument log1p_argument(Parts x) {
  LogArgument argument = log_argument(ext_add(EXT_ONE, x));
  return LogArgument(argument.whole, ext_select(argument.whole == 0, x, argument.f));
}

Parts ext_log1p(Parts x) { return log_value(log1p_argument(x)); }
