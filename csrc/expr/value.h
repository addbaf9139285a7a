// The expression type that operators are written in. Using a Value emits GLSL into the kernel that
// is being generated, which happens only on a cache miss.
#pragma once

#include <c10/util/ArrayRef.h>
#include <c10/util/SmallVector.h>

#include <optional>
#include <string>

#include "expr/dtypes.h"

namespace torch_vk {

class Value {
 public:
  enum class Source : uint8_t { kAbsent, kLiteral, kLocal, kScalar, kIndex, kBound };

  constexpr Value() = default;

  // A literal takes the type of what it meets. It must be a constant, because a number from the
  // host would stay in the cached kernel; those are passed by Launch::scalar and Launch::index.
  consteval Value(bool number) : Value(c10::kBool, number, number) {}
  consteval Value(int number) : Value(c10::kInt, number, number) {}
  consteval Value(int64_t number) : Value(c10::kLong, number, static_cast<double>(number)) {}
  consteval Value(double number) : Value(c10::kFloat, 0, number) {}

  // An undefined `type` stands for the kernel's index type, which is settled late.
  Value(Source source, int64_t slot, ScalarType type) : source_(source), type_(type), integer_(slot) {}

  bool defined() const { return source_ != Source::kAbsent; }
  bool is_literal() const { return source_ == Source::kLiteral; }
  std::optional<int64_t> bound_slot() const {
    return source_ == Source::kBound ? std::optional(integer_) : std::nullopt;
  }

  ScalarType type() const;  // a compute type
  bool is_float() const { return c10::isFloatingType(type()); }
  bool is_complex() const { return c10::isComplexType(type()); }
  bool is_integral() const { return c10::isIntegralType(type(), /*includeBool=*/true); }

  std::string glsl() const;

 private:
  constexpr Value(ScalarType type, int64_t integer, double real)
      : source_(Source::kLiteral), type_(type), integer_(integer), real_(real) {}

  std::string literal_glsl(ScalarType type) const;

  template <class Number>
  friend Value literal(Number number);
  friend Value convert(Value x, ScalarType type);

  Source source_ = Source::kAbsent;
  ScalarType type_ = ScalarType::Undefined;
  int64_t integer_ = 0;
  double real_ = 0;
};

using Values = c10::SmallVector<Value, 4>;

// For a number that follows from the kernel's key alone, such as a dtype's limit.
template <class Number>
Value literal(Number number) {
  if constexpr (std::is_floating_point_v<Number>) {
    return Value(c10::kFloat, 0, number);
  } else {
    const auto integer = static_cast<int64_t>(number);
    return Value(std::in_range<int32_t>(integer) ? c10::kInt : c10::kLong, integer,
                 static_cast<double>(number));
  }
}

// To another compute type.
Value convert(Value x, ScalarType type);

// To any dtype, rounding or wrapping as the CPU's cast does. The result has that dtype's compute type.
Value cast(Value x, ScalarType dtype);

// The type in which these would be combined.
ScalarType common_type(c10::ArrayRef<Value> values);

// Calls the GLSL function `<type>_<name>`, with the arguments converted to their common type.
Value call(const char* name, c10::ArrayRef<Value> arguments);

// Calls a GLSL function by its whole name, with the arguments as they are.
Value call(ScalarType result, const std::string& function, c10::ArrayRef<Value> arguments);

// On bools, + is "or" and * is "and". Integer / and % truncate, and give 0 for a divisor of 0.
Value operator+(Value a, Value b);
Value operator-(Value a, Value b);
Value operator*(Value a, Value b);
Value operator/(Value a, Value b);
Value operator%(Value a, Value b);
Value operator-(Value x);

Value operator==(Value a, Value b);
Value operator!=(Value a, Value b);
Value operator<(Value a, Value b);
Value operator<=(Value a, Value b);
Value operator>(Value a, Value b);
Value operator>=(Value a, Value b);

// Both sides are always evaluated. Any non-zero number is true.
Value operator&&(Value a, Value b);
Value operator||(Value a, Value b);
Value operator!(Value x);

Value operator&(Value a, Value b);
Value operator|(Value a, Value b);
Value operator^(Value a, Value b);
Value operator~(Value x);
// The count must be below the compute type's width.
Value operator<<(Value x, Value count);
Value operator>>(Value x, Value count);

Value select(Value condition, Value if_true, Value if_false);

// a * b + c, fused or not, whichever is faster.
Value multiply_add(Value a, Value b, Value c);

Value make_complex(Value re, Value im);
Value real(Value x);
Value imag(Value x);
Value conj(Value x);

}  // namespace torch_vk
