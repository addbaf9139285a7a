#include "launch/operand.h"

#include <bit>

#include "expr/code.h"
#include "expr/control.h"
#include "expr/logging.h"

namespace torch_vk {
namespace {

constexpr double kAccessCost = 8;
constexpr auto kLoadWords = "load_words_";

const at::Tensor& no_tensor() {
  static const at::Tensor undefined;
  return undefined;
}

}  // namespace

Operand::Operand(const at::TensorBase& tensor) {
  if (!tensor.defined()) return;
  this->tensor = &tensor;
  dtype = tensor.scalar_type();
  conj = tensor.is_conj();
  neg = tensor.is_neg();
  sizes = tensor.sizes();
  strides = tensor.strides();
}

Operand::Operand(const std::optional<at::Tensor>& tensor) : Operand(tensor ? *tensor : no_tensor()) {}

Operand::Operand(const at::OptionalTensorRef& tensor) : Operand(tensor.getTensorRef()) {}

Operand Operand::restrided(c10::IntArrayRef new_sizes, c10::IntArrayRef new_strides) const {
  Operand other = *this;
  other.sizes = new_sizes;
  other.strides = new_strides;
  return other;
}

Operand bits(Operand operand) {
  if (operand.tensor != nullptr) operand.dtype = bits_type(operand.dtype);
  operand.conj = operand.neg = false;
  return operand;
}

Pointer::Pointer(size_t word, const Operand& operand, bool empty)
    : word_(word), dtype_(operand.dtype), conj_(operand.conj), neg_(operand.neg), empty_(empty) {}

Value Pointer::load(Value offset) const { return empty_ ? cast(0, dtype_) : decode(load_raw(offset, 1)); }

void Pointer::store(Value offset, Value value) const {
  if (!empty_) store_raw(offset, 1, encode(value));
}

void Pointer::atomic_add(Value offset, Value value) const {
  TORCH_INTERNAL_ASSERT(dtype_ == c10::kInt || dtype_ == c10::kLong || dtype_ == c10::kFloat);
  const char* action = dtype_ == c10::kFloat ? "atomic_add_float_" : "atomic_add_";
  if (!empty_) code().line(access(action, offset, 1, encode(value)) + ";");
}

void Pointer::atomic_max(Value offset, Value value) const {
  TORCH_INTERNAL_ASSERT(dtype_ == c10::kInt);
  if (!empty_) code().line(access("atomic_max_", offset, 1, encode(value)) + ";");
}

std::string Pointer::load_raw(Value offset, int elements, bool aligned) const {
  const bool in_words = !aligned && elements * c10::elementSize(dtype_) > 4;
  return code().define_raw(access(in_words ? kLoadWords : "load_", offset, elements, ""));
}

void Pointer::store_raw(Value offset, int elements, const std::string& raw) const {
  code().line(access("store_", offset, elements, raw) + ";");
}

Value Pointer::decode(const std::string& raw) const { return apply_lazy_bits(code().decode(raw, dtype_)); }

std::string Pointer::encode(Value value) const {
  // Encoding itself rounds and wraps, so the cast needs only reach the compute type.
  const bool wraps_through_long = dtype_ == c10::kByte && !value.is_integral();
  value = wraps_through_long ? cast(value, dtype_) : convert(value, compute_type(dtype_));
  return code().encode(apply_lazy_bits(value), dtype_);
}

Pointer Pointer::advanced(Value offset) const { return at(address(offset)); }

Pointer Pointer::advanced_by_bytes(Value bytes) const {
  const std::string count = convert(bytes, c10::kUInt32).glsl();
  return at(code().call("u32_advance", {address({}), count}));
}

Pointer Pointer::at(const std::string& address) const {
  Pointer other = *this;
  other.address_ = code().define(c10::kLong, "i64_from_bits(" + address + ")");
  return other;
}

std::string Pointer::address(Value offset) const {
  std::string base = address_.defined() ? "i64_bits(" + address_.glsl() + ")"
                                        : "uvec2(" + code().argument(word_, c10::kUInt32) + ", " +
                                              code().argument(word_ + 1, c10::kUInt32) + ")";
  if (!offset.defined()) return base;
  offset = convert(offset, code().index_type());
  return code().call(glsl_type(offset.type()) + "_advance",
                     {base, offset.glsl(), std::to_string(std::countr_zero(c10::elementSize(dtype_))) + "u"});
}

std::string Pointer::access(const char* action, Value offset, int elements, const std::string& raw) const {
  std::vector arguments{address(offset)};
  if (!raw.empty()) arguments.push_back(raw);
  code().add_cost(kAccessCost);
  const size_t bytes = c10::elementSize(dtype_) * elements;
  log_tensor_access(raw.empty() ? LogKind::kRead : LogKind::kWrite, arguments[0], bytes,
                    std::string_view(action) == kLoadWords ? 4 : bytes);
  return code().call(action + std::to_string(bytes), arguments);
}

Value Pointer::apply_lazy_bits(Value value) const {
  if (conj_) value = conj(value);
  return neg_ ? -value : value;
}

Pack::Pack(const Pointer& format) : format_(format), name_(code().define_raw("uvec4(0u)")) {}

void Pack::assign(const std::string& raw) const { code().line(name_ + " = " + raw + ";"); }

void Pack::assign_words(c10::ArrayRef<Value> words) const {
  std::string text;
  for (size_t i = 0; i < 4; ++i)
    text += (i > 0 ? ", " : "") + (i < words.size() ? convert(words[i], c10::kUInt32).glsl() : "0u");
  assign("uvec4(" + text + ")");
}

std::string Pack::raw(Value lane) const {
  return code().call("lane_of", {name_, lane.glsl(), std::to_string(c10::elementSize(format_.dtype()))});
}

Value Pack::operator[](Value lane) const {
  if (format_.dtype() != c10::kBFloat16 || format_.is_lazy()) return format_.decode(raw(lane));
  return code().define(c10::kFloat, code().call("bfloat16_lane", {name_, lane.glsl()}));
}

Value Pack::word(Value position) const {
  return code().define(c10::kUInt32, name_ + "[" + position.glsl() + "]", 0);
}

void Pack::insert_raw(Value lane, const std::string& raw) const {
  assign(
      code().call("with_lane", {name_, lane.glsl(), std::to_string(c10::elementSize(format_.dtype())), raw}));
}

void Pack::fill(int width, c10::function_ref<Value(int lane)> element) const {
  const bool in_pairs = format_.dtype() == c10::kHalf && !format_.is_lazy() && width % 2 == 0;
  for (int lane = 0; lane < width; lane += in_pairs ? 2 : 1) {
    const Value first = element(lane);
    if (in_pairs) {
      const Value second = convert(element(lane + 1), c10::kFloat);
      const Value pair = call(c10::kUInt32, "halves_from_f32", {convert(first, c10::kFloat), second});
      code().line(c10::str(name_, "[", std::to_string(lane / 2), "] = ", pair.glsl(), ";"));
    } else {
      insert(literal(lane), first);
    }
  }
}

Pack Pack::converted(ScalarType dtype, int width) const {
  if (dtype == format_.dtype() && !format_.is_lazy()) return *this;
  Pack other(dtype);
  other.fill(width, [&](int lane) { return (*this)[literal(lane)]; });
  return other;
}

PackArray::PackArray(const Pointer& format, int length)
    : format_(format), name_(code().fresh(c10::kInt).glsl()) {
  code().line("uvec4 " + name_ + "[" + std::to_string(length) + "];");
}

Value Array::offset(c10::ArrayRef<Value> coordinates) const {
  TORCH_INTERNAL_ASSERT(coordinates.size() == strides_.size());
  Value sum = base_;
  for (size_t dim = 0; dim < strides_.size(); ++dim) {
    sum = sum + convert(coordinates[dim], code().index_type()) * strides_[dim];
  }
  return sum;
}

}  // namespace torch_vk
