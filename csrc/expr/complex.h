// Complex arithmetic and functions in terms of real ones, so each serves both widths.
// Formulas reach these through the operators and launch/functions.h.
#pragma once

#include "expr/value.h"

namespace torch_vk::complex {

// A power of two that takes a number away from the ends of the range of `part`, where a sum of its parts
// would overflow, or a fraction or the inverse of one would be subnormal. It is 1 for all others.
Value moderating_scale(Value z, ScalarType part);

// One of the two may be real.
Value add(Value a, Value b);
Value subtract(Value a, Value b);
Value multiply(Value a, Value b);
Value divide(Value a, Value b);

Value multiply_add(Value a, Value b, Value c);
Value pow(Value base, Value exponent);

// The elementary function with this name.
Value apply(std::string_view name, Value z);

}  // namespace torch_vk::complex
