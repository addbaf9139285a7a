// What kernels know about dtypes.
#pragma once

#include <c10/core/ScalarType.h>

#include <string>

namespace torch_vk {

using c10::ScalarType;

// The type that a dtype is computed in: Bool, Int, UInt32, Long, UInt64, Float, Double, ComplexFloat
// or ComplexDouble. Throws for a dtype that the device does not have.
ScalarType compute_type(ScalarType dtype);

// The dtype that moves elements of this size without looking at them.
ScalarType bits_type(ScalarType dtype);

std::string storage_name(ScalarType dtype);  // "float16"
std::string glsl_type(ScalarType dtype);     // "f32"

// Sets of dtypes, for saying what an operator accepts.
using Dtypes = unsigned;
constexpr Dtypes kBools = 1;
constexpr Dtypes kIntegers = 2;
constexpr Dtypes kFloats = 4;
constexpr Dtypes kComplexes = 8;
constexpr Dtypes kIntegral = kBools | kIntegers;
constexpr Dtypes kInexact = kFloats | kComplexes;
constexpr Dtypes kRealNumbers = kIntegers | kFloats;
constexpr Dtypes kNumbers = kIntegers | kInexact;
constexpr Dtypes kOrdered = kIntegral | kFloats;
constexpr Dtypes kAll = kIntegral | kInexact;

// Raises NotImplementedError, as the CPU does.
void check_dtype(const char* name, ScalarType dtype, Dtypes accepted);

}  // namespace torch_vk
