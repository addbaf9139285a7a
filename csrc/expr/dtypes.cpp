#include "expr/dtypes.h"

namespace torch_vk {
namespace {

struct Description {
  const char* name;
  ScalarType computed_in;
  const char* glsl;
};

Description describe(ScalarType dtype) {
  using enum ScalarType;
  // clang-format off
  switch (dtype) {
    case Bool:            return {"bool", Bool, "bool"};
    case Byte:            return {"uint8", Int, "i32"};
    case Char:            return {"int8", Int, "i32"};
    case UInt16:          return {"uint16", Int, "i32"};
    case Short:           return {"int16", Int, "i32"};
    case UInt32:          return {"uint32", UInt32, "u32"};
    case Int:             return {"int32", Int, "i32"};
    case UInt64:          return {"uint64", UInt64, "u64"};
    case Long:            return {"int64", Long, "i64"};
    case Float8_e4m3fn:   return {"float8_e4m3fn", Float, "f32"};
    case Float8_e5m2:     return {"float8_e5m2", Float, "f32"};
    case Float8_e4m3fnuz: return {"float8_e4m3fnuz", Float, "f32"};
    case Float8_e5m2fnuz: return {"float8_e5m2fnuz", Float, "f32"};
    case Float8_e8m0fnu:  return {"float8_e8m0fnu", Float, "f32"};
    case Half:            return {"float16", Float, "f32"};
    case BFloat16:        return {"bfloat16", Float, "f32"};
    case Float:           return {"float32", Float, "f32"};
    case Double:          return {"float64", Double, "f64"};
    case ComplexHalf:     return {"complex32", ComplexFloat, "c64"};
    case ComplexFloat:    return {"complex64", ComplexFloat, "c64"};
    case ComplexDouble:   return {"complex128", ComplexDouble, "c128"};
    default:              TORCH_CHECK_NOT_IMPLEMENTED(false, "vk does not compute in the dtype ", dtype);
  }
  // clang-format on
}

}  // namespace

ScalarType compute_type(ScalarType dtype) { return describe(dtype).computed_in; }

ScalarType bits_type(ScalarType dtype) {
  using enum ScalarType;
  const size_t size = c10::elementSize(dtype);
  return size == 1 ? Byte : size == 2 ? UInt16 : size == 4 ? Int : size == 8 ? Long : ComplexDouble;
}

std::string storage_name(ScalarType dtype) { return describe(dtype).name; }

std::string glsl_type(ScalarType dtype) { return describe(dtype).glsl; }

void check_dtype(const char* name, ScalarType dtype, Dtypes accepted) {
  const Dtypes kind = c10::isFloatingType(dtype)  ? kFloats
                      : c10::isComplexType(dtype) ? kComplexes
                      : dtype == c10::kBool       ? kBools
                                                  : kIntegers;
  TORCH_CHECK_NOT_IMPLEMENTED((kind & accepted) != 0, '"', name, "\" not implemented for '", dtype, "'");
}

}  // namespace torch_vk
