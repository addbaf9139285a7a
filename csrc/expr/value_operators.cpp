// The C++ operators of Value.
#include "expr/code.h"
#include "expr/complex.h"
#include "expr/value.h"

namespace torch_vk {
namespace {

using enum ScalarType;

bool is_word(ScalarType type) { return type == Int || type == UInt32; }

bool any_complex(Value a, Value b) { return a.is_complex() || b.is_complex(); }

bool both_bool(Value a, Value b) { return a.type() == Bool && b.type() == Bool; }

Value infix(ScalarType result, Value a, const char* symbol, Value b) {
  const std::string left = a.glsl();
  return code().define(result, left + " " + symbol + " " + b.glsl());
}

// The two 64-bit integer types share the functions that do not look at the sign.
std::string sign_blind(ScalarType type, const char* name) {
  return glsl_type(type == UInt64 ? Long : type) + "_" + name;
}

Value arithmetic(Value a, const char* symbol, const char* name, Value b) {
  const ScalarType type = common_type({a, b, 0});
  a = convert(a, type);
  b = convert(b, type);
  return is_word(type) ? infix(type, a, symbol, b) : call(type, sign_blind(type, name), {a, b});
}

Value comparison(Value a, const char* symbol, const char* name, Value b) {
  const ScalarType type = common_type({a, b, 0});
  a = convert(a, type);
  b = convert(b, type);
  if (is_word(type)) return infix(Bool, a, symbol, b);
  return call(Bool, *symbol == '=' ? sign_blind(type, name) : glsl_type(type) + "_" + name, {a, b});
}

Value logic(Value a, const char* symbol, Value b) {
  a = convert(a, Bool);
  return infix(Bool, a, symbol, convert(b, Bool));
}

Value shift(Value x, const char* symbol, const std::string& function, Value count) {
  count = convert(count, Int);
  return is_word(x.type()) ? infix(x.type(), x, symbol, count) : call(x.type(), function, {x, count});
}

}  // namespace

Value operator+(Value a, Value b) {
  if (any_complex(a, b)) return complex::add(a, b);
  return both_bool(a, b) ? a || b : arithmetic(a, "+", "add", b);
}

Value operator-(Value a, Value b) {
  return any_complex(a, b) ? complex::subtract(a, b) : arithmetic(a, "-", "sub", b);
}

Value operator*(Value a, Value b) {
  if (any_complex(a, b)) return complex::multiply(a, b);
  return both_bool(a, b) ? a && b : arithmetic(a, "*", "mul", b);
}

Value operator/(Value a, Value b) { return any_complex(a, b) ? complex::divide(a, b) : call("div", {a, b}); }

Value operator%(Value a, Value b) { return call(a.is_float() || b.is_float() ? "fmod" : "rem", {a, b}); }

Value operator-(Value x) {
  if (x.is_complex()) return make_complex(-real(x), -imag(x));
  return x.is_float() ? call("neg", x) : 0 - x;
}

Value operator==(Value a, Value b) {
  return any_complex(a, b) ? real(a) == real(b) && imag(a) == imag(b) : comparison(a, "==", "eq", b);
}

Value operator!=(Value a, Value b) { return !(a == b); }
Value operator<(Value a, Value b) { return comparison(a, "<", "lt", b); }
Value operator<=(Value a, Value b) { return comparison(a, "<=", "le", b); }
Value operator>(Value a, Value b) { return b < a; }
Value operator>=(Value a, Value b) { return b <= a; }

Value operator&&(Value a, Value b) { return logic(a, "&&", b); }
Value operator||(Value a, Value b) { return logic(a, "||", b); }
Value operator!(Value x) { return code().define(Bool, "!" + convert(x, Bool).glsl()); }

Value operator&(Value a, Value b) { return both_bool(a, b) ? a && b : arithmetic(a, "&", "and", b); }
Value operator|(Value a, Value b) { return both_bool(a, b) ? a || b : arithmetic(a, "|", "or", b); }
Value operator^(Value a, Value b) {
  return both_bool(a, b) ? logic(a, "!=", b) : arithmetic(a, "^", "xor", b);
}
Value operator~(Value x) { return x.type() == Bool ? !x : x ^ -1; }

Value operator<<(Value x, Value count) { return shift(x, "<<", "i64_shl", count); }
Value operator>>(Value x, Value count) { return shift(x, ">>", glsl_type(x.type()) + "_shr", count); }

Value multiply_add(Value a, Value b, Value c) {
  if (a.is_complex() && b.is_complex()) return complex::multiply_add(a, b, c);
  return c10::isFloatingType(common_type({a, b, c})) ? call("mad", {a, b, c}) : a * b + c;
}

}  // namespace torch_vk
