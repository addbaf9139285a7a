// The mathematical functions of formulas. Most are calls into shaders/numeric/.
#pragma once

#include <bit>
#include <limits>

#include "expr/value.h"

namespace torch_vk {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

// For any type.
inline Value plus(Value a, Value b) { return a + b; }
inline Value times(Value a, Value b) { return a * b; }
Value isnan(Value x);
Value isinf(Value x);
Value isfinite(Value x);
Value abs(Value x);
Value square(Value x);
Value squared_magnitude(Value x);
// Of the magnitudes of the real and the imaginary part.
Value largest_part(Value x);
Value sum_of_parts(Value x);

// For real types. NaN propagates.
Value maximum(Value a, Value b);
Value minimum(Value a, Value b);
Value clamp(Value x, Value low, Value high);
Value signbit(Value x);

// The quotient and the remainder of a number that is not negative, for a divisor that is a power of two.
inline std::pair<Value, Value> split_bits(Value number, int divisor) {
  return {number >> literal(std::countr_zero<unsigned>(divisor)), number & literal(divisor - 1)};
}

// A float32's bits as a UInt32 without the sign, and the float32 of some bits.
inline Value magnitude_bits(Value x) { return call(c10::kUInt32, "f32_magnitude", convert(x, c10::kFloat)); }
inline Value float_from_bits(Value bits) {
  return call(c10::kFloat, "f32_from_bits", convert(bits, c10::kUInt32));
}

// 0 <= index < size, in one comparison. The size is not negative.
Value is_within(Value index, Value size);

// These leave integers as they are.
Value floor(Value x);
Value ceil(Value x);
Value trunc(Value x);
Value round(Value x);

// The exact rounding error of a + b, in Float or ComplexFloat.
Value add_error(Value a, Value b);

Value ldexp(Value x, Value exponent);
Value binary_exponent(Value x);  // frexp's
Value pow(Value base, Value exponent);

// An elementary function of a float or complex number.
Value elementary(const char* name, Value x);

inline Value sqrt(Value x) { return elementary("sqrt", x); }
inline Value exp(Value x) { return elementary("exp", x); }
inline Value exp2(Value x) { return elementary("exp2", x); }
inline Value expm1(Value x) { return elementary("expm1", x); }
inline Value log(Value x) { return elementary("log", x); }
inline Value log2(Value x) { return elementary("log2", x); }
inline Value log10(Value x) { return elementary("log10", x); }
inline Value log1p(Value x) { return elementary("log1p", x); }
inline Value sin(Value x) { return elementary("sin", x); }
inline Value cos(Value x) { return elementary("cos", x); }
inline Value tan(Value x) { return elementary("tan", x); }
inline Value asin(Value x) { return elementary("asin", x); }
inline Value acos(Value x) { return elementary("acos", x); }
inline Value atan(Value x) { return elementary("atan", x); }
inline Value sinh(Value x) { return elementary("sinh", x); }
inline Value cosh(Value x) { return elementary("cosh", x); }
inline Value tanh(Value x) { return elementary("tanh", x); }
inline Value asinh(Value x) { return elementary("asinh", x); }
inline Value acosh(Value x) { return elementary("acosh", x); }
inline Value atanh(Value x) { return elementary("atanh", x); }
inline Value erf(Value x) { return call("erf", x); }
inline Value erfc(Value x) { return call("erfc", x); }
inline Value erfinv(Value x) { return call("erfinv", x); }
inline Value lgamma(Value x) { return call("lgamma", x); }
inline Value digamma(Value x) { return call("digamma", x); }
inline Value atan2(Value y, Value x) { return call("atan2", {y, x}); }
inline Value hypot(Value x, Value y) { return call("hypot", {x, y}); }
inline Value copysign(Value magnitude, Value sign) { return call("copysign", {magnitude, sign}); }
inline Value fma(Value a, Value b, Value c) { return call("fma", {a, b, c}); }
inline Value sigmoid(Value x) { return 1 / (1 + exp(-x)); }

}  // namespace torch_vk
