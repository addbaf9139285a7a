// A tensor as a kernel sees it.
#pragma once

#include <ATen/core/Tensor.h>

#include "expr/value.h"

namespace torch_vk {

// Borrows its tensor and its shape, so it lives no longer than the call that it is passed to.
struct Operand {
  Operand(const at::TensorBase& tensor);
  Operand(const std::optional<at::Tensor>& tensor);
  Operand(const at::OptionalTensorRef& tensor);

  // The same memory under another shape.
  Operand restrided(c10::IntArrayRef new_sizes, c10::IntArrayRef new_strides) const;

  const at::TensorBase* tensor = nullptr;  // null when absent
  ScalarType dtype = ScalarType::Undefined;
  bool conj = false;
  bool neg = false;
  c10::IntArrayRef sizes;
  c10::IntArrayRef strides;
  int64_t offset = 0;  // from the tensor's first element, never back
};

// For operators that only move elements: exact for every NaN, and one kernel serves all dtypes of a size.
// Lazy conjugation and negation are not applied.
Operand bits(Operand operand);

// A tensor's first element, within a kernel. All loads and stores go through here.
class Pointer {
 public:
  Pointer() = default;
  Pointer(size_t word, const Operand& operand, bool empty);
  // At a 64-bit address that the kernel has computed.
  Pointer(Value address, ScalarType dtype) : address_(address), dtype_(dtype) {}

  bool defined() const { return dtype_ != ScalarType::Undefined; }
  ScalarType dtype() const { return dtype_; }

  Value base() const { return advanced({}).address_; }  // a Long
  bool is_lazy() const { return conj_ || neg_; }

  // At a later element, or some bytes on. Those are unsigned and 32-bit, which makes an access cheaper.
  Pointer advanced(Value offset) const;
  Pointer advanced_by_bytes(Value bytes) const;

  // Offsets count elements. Stores cast as the CPU does.
  Value load(Value offset) const;
  void store(Value offset, Value value) const;

  // From any number of threads. For 32- and 64-bit integers, and for float32 with Features::float_atomics.
  void atomic_add(Value offset, Value value) const;
  // For 32-bit integers that are not negative.
  void atomic_max(Value offset, Value value) const;

  // The steps of load and store, for engines that move several elements at once.
  // An absent offset is 0. Unless `aligned` to their whole size, they must be aligned to a word.
  std::string load_raw(Value offset, int elements, bool aligned = true) const;
  void store_raw(Value offset, int elements, const std::string& raw) const;
  Value decode(const std::string& raw) const;
  std::string encode(Value value) const;

 private:
  std::string address(Value offset) const;
  Pointer at(const std::string& address) const;
  std::string access(const char* action, Value offset, int elements, const std::string& raw) const;
  Value apply_lazy_bits(Value value) const;

  size_t word_ = 0;
  Value address_;  // in place of the argument at word_
  ScalarType dtype_ = ScalarType::Undefined;
  bool conj_ = false;
  bool neg_ = false;
  bool empty_ = false;
};

constexpr int kPackBytes = 16;  // the widest access

inline int pack_width(ScalarType dtype) { return kPackBytes / static_cast<int>(c10::elementSize(dtype)); }

// A variable of up to 16 bytes: neighbouring elements, as a Pointer stores them. It starts as zeros.
class Pack {
 public:
  explicit Pack(const Pointer& format);
  explicit Pack(ScalarType dtype) : Pack(Pointer({}, dtype)) {}

  const std::string& glsl() const { return name_; }
  void assign(const std::string& raw) const;
  void assign_words(c10::ArrayRef<Value> words) const;  // the rest are zero

  std::string raw(Value lane) const;
  Value operator[](Value lane) const;
  Value word(Value position) const;  // a UInt32
  // The lane must still be zero.
  void insert_raw(Value lane, const std::string& raw) const;
  void insert(Value lane, Value value) const { insert_raw(lane, format_.encode(value)); }

  // Its first `width` elements, all at once. Float16 is converted in pairs.
  void fill(int width, c10::function_ref<Value(int lane)> element) const;

  // The first `width` elements in another dtype, and with no lazy bits.
  Pack converted(ScalarType dtype, int width) const;

 private:
  friend class PackArray;
  Pack(const Pointer& format, std::string name) : format_(format), name_(std::move(name)) {}

  Pointer format_;
  std::string name_;
};

// Packs in registers. They start undefined.
class PackArray {
 public:
  PackArray(const Pointer& format, int length);
  Pack operator[](Value position) const { return {format_, name_ + "[" + position.glsl() + "]"}; }

 private:
  Pointer format_;
  std::string name_;
};

// A tensor that a formula indexes by coordinates, which it must keep in range.
class Array {
 public:
  Array() = default;
  Array(Pointer pointer, Value base, Values sizes, Values strides)
      : pointer_(pointer), base_(base), sizes_(std::move(sizes)), strides_(std::move(strides)) {}

  bool defined() const { return pointer_.defined(); }
  const Pointer& pointer() const { return pointer_; }
  Value size(size_t dim) const { return sizes_[dim]; }

  Value offset(c10::ArrayRef<Value> coordinates) const;
  Value load(c10::ArrayRef<Value> coordinates) const { return pointer_.load(offset(coordinates)); }
  void store(c10::ArrayRef<Value> coordinates, Value value) const {
    pointer_.store(offset(coordinates), value);
  }

 private:
  Pointer pointer_;
  Value base_;
  Values sizes_;
  Values strides_;
};

}  // namespace torch_vk
