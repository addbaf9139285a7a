#include "expr/value.h"

#include <bit>
#include <sstream>

#include "expr/binding.h"
#include "expr/code.h"

namespace torch_vk {
namespace {

using enum ScalarType;

std::string hex(uint32_t word) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  text << "0x" << std::hex << word << 'u';
  return text.str();
}

std::string two_words(uint64_t bits) { return "uvec2(" + hex(bits) + ", " + hex(bits >> 32) + ")"; }

int rank_of(ScalarType type) {
  constexpr std::array kOrder{Bool, Int, UInt32, Long, UInt64, Float, Double};
  return static_cast<int>(std::ranges::find(kOrder, c10::toRealValueType(type)) - kOrder.begin());
}

}  // namespace

ScalarType Value::type() const {
  TORCH_INTERNAL_ASSERT(defined(), "a formula uses an absent value");
  return type_ == Undefined ? code().index_type() : compute_type(type_);
}

std::string Value::glsl() const {
  switch (source_) {
    case Source::kLiteral:
      return literal_glsl(type_);
    case Source::kScalar:
      return code().argument(integer_, type_);
    case Source::kIndex:
      return code().index_argument(integer_);
    case Source::kBound:
      return Binding::innermost().resolve(integer_).glsl();
    default:
      TORCH_INTERNAL_ASSERT(defined(), "a formula uses an absent value");
      return "v" + std::to_string(integer_);
  }
}

std::string Value::literal_glsl(ScalarType type) const {
  const int64_t whole = type_ != Float ? integer_ : std::isfinite(real_) ? static_cast<int64_t>(real_) : 0;
  switch (type) {
    case Bool:
      return real_ != 0 ? "true" : "false";
    case Int:
      return whole >= 0 && whole <= INT32_MAX ? std::to_string(whole) : "int(" + hex(whole) + ")";
    case UInt32:
      return hex(whole);
    case Long:
    case UInt64:
      return "i64_from_bits(" + two_words(whole) + ")";
    case Float:
      return "uintBitsToFloat(" + hex(std::bit_cast<uint32_t>(static_cast<float>(real_))) + ")";
    case Double:
      return "f64_from_bits(" + two_words(std::bit_cast<uint64_t>(real_)) + ")";
    default:
      const ScalarType part = c10::toRealValueType(type);
      return glsl_type(type) + "(" + literal_glsl(part) + ", " + Value(0).literal_glsl(part) + ")";
  }
}

Value convert(Value x, ScalarType type) {
  if (x.is_literal()) return code().define(type, x.literal_glsl(type), 0);
  if (x.type() == type) return x;
  if (c10::isComplexType(type)) {
    const ScalarType part = c10::toRealValueType(type);
    return make_complex(convert(real(x), part), convert(x.is_complex() ? imag(x) : 0, part));
  }
  if (x.is_complex()) return type == Bool ? real(x) || imag(x) : convert(real(x), type);
  return call(type, glsl_type(type) + "_from_" + glsl_type(x.type()), x);
}

Value cast(Value x, ScalarType dtype) {
  if (dtype == ComplexHalf) return make_complex(cast(real(x), Half), cast(imag(x), Half));
  if (dtype == Byte && !x.is_integral()) x = convert(x, Long);
  const ScalarType type = compute_type(dtype);
  x = convert(x, type);
  if (type == dtype) return x;
  if (dtype == Half) return call("round_to_half", x);
  if (dtype == BFloat16) return call("round_to_bfloat16", x);
  return code().decode(code().encode(x, dtype), dtype);
}

ScalarType common_type(c10::ArrayRef<Value> values) {
  ScalarType widest = Bool;
  bool complex = false;
  for (const Value& value : values) {
    complex |= value.is_complex();
    if (rank_of(value.type()) > rank_of(widest)) widest = c10::toRealValueType(value.type());
  }
  return complex ? c10::toComplexType(widest) : widest;
}

Value call(const char* name, c10::ArrayRef<Value> arguments) {
  const ScalarType type = common_type(arguments);
  Values converted;
  for (const Value& argument : arguments) converted.push_back(convert(argument, type));
  return call(type, glsl_type(type) + "_" + name, converted);
}

Value call(ScalarType result, const std::string& function, c10::ArrayRef<Value> arguments) {
  std::vector<std::string> texts;
  for (const Value& argument : arguments) texts.push_back(argument.glsl());
  return code().define(result, code().call(function, texts), code().cost_of(function));
}

Value select(Value condition, Value if_true, Value if_false) {
  const ScalarType type = common_type({if_true, if_false});
  // Named first, because glslang branches unless both sides are plain variables.
  const auto named = [&](Value x) { return code().define(type, convert(x, type).glsl(), 0).glsl(); };
  const std::string test = convert(condition, Bool).glsl();
  const std::string first = named(if_true);
  return code().define(type, test + " ? " + first + " : " + named(if_false));
}

Value make_complex(Value re, Value im) {
  const ScalarType part = common_type({re, im, 0.0});
  const ScalarType type = c10::toComplexType(part);
  const std::string first = convert(re, part).glsl();
  return code().define(type, glsl_type(type) + "(" + first + ", " + convert(im, part).glsl() + ")", 0);
}

Value real(Value x) {
  return x.is_complex() ? code().define(c10::toRealValueType(x.type()), x.glsl() + ".re", 0) : x;
}

Value imag(Value x) {
  return x.is_complex() ? code().define(c10::toRealValueType(x.type()), x.glsl() + ".im", 0)
                        : convert(0, x.type());
}

Value conj(Value x) { return x.is_complex() ? make_complex(real(x), -imag(x)) : x; }

}  // namespace torch_vk
