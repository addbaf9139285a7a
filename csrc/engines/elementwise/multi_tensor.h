// The multi-tensor engine: one launch serves whole lists of tensors, through a table of their addresses.
//
//   MultiTensor many("_foreach_copy_", targets);
//   const List x = many.reads(sources);
//   const List y = many.writes(targets);
//   many.run([&] { many.each([&] { y.store(x.load()); }); });
#pragma once

#include "engines/core/fold.h"

namespace torch_vk {

class MultiTensor;

// Whether two tensors of one shape keep their elements in the same order.
bool same_layout(const at::TensorBase& a, const at::TensorBase& b);

// Whether the order of the places in these lists of dense tensors cannot matter: an output overlaps nothing
// but an input that is the same memory, in its own place.
bool are_independent(at::TensorList outputs, c10::ArrayRef<at::TensorList> inputs);

// One list of tensors within a formula: the current element of the current tensor.
class List {
 public:
  List() = default;

  bool defined() const { return owner_ != nullptr; }
  Value load() const;
  void store(Value value) const;

 private:
  friend class MultiTensor;
  List(const MultiTensor* owner, size_t column, ScalarType dtype, bool single)
      : owner_(owner), column_(column), dtype_(dtype), single_(single) {}

  Pointer pointer() const;

  const MultiTensor* owner_ = nullptr;
  size_t column_ = 0;
  ScalarType dtype_ = ScalarType::Undefined;
  bool single_ = false;
};

class MultiTensor : public Launch {
 public:
  // `like` gives the shapes. It must not be empty, and must outlive the engine.
  MultiTensor(const char* name, at::TensorList like);

  using Launch::reads;
  using Launch::writes;

  // The tensors of a list share a dtype. One that is laid out unlike the others passes through a copy.
  // An empty list gives an undefined handle.
  List reads(at::TensorList tensors) { return add_list(tensors, false, false); }
  List writes(at::TensorList tensors) { return add_list(tensors, true, false); }

  // Tensors of one element each, which stands for the whole of its place in `like`.
  List reads_single(at::TensorList tensors) { return add_list(tensors, false, true); }
  List writes_single(at::TensorList tensors) { return add_list(tensors, true, true); }

  // A number for each tensor. `elements` holds them side by side, in `dtype`.
  size_t numbers(const void* elements, ScalarType dtype);
  Value number(size_t handle) const;

  // The formula knows its tensor, so it may prepare what all elements share, and then calls `each` once.
  void run(Keyed<void()> formula);
  void each(Statements body);

  // Merges each tensor's elements. None may be empty, or longer than longest_reduction().
  void reduce(const Fold& fold, Keyed<Values()> element, Keyed<void(const Values&)> finish);
  int64_t longest_reduction() const;

 private:
  friend class List;

  struct Column {
    ScalarType dtype;  // of a number; undefined for an address
    size_t first_word;
    size_t width;
    std::vector<uint32_t> words;
  };

  // The rows of some tensors. Each tensor is cut into jobs of equal length.
  struct Table {
    std::vector<uint32_t> words;
    int64_t rows = 0;
    int64_t jobs = 0;
  };

  List add_list(at::TensorList tensors, bool writes, bool single);
  Column& add_column(ScalarType dtype, size_t width);
  void for_each_table(int64_t job_length, c10::function_ref<void(const Table&)> launch);

  // Within a kernel.
  Value word(size_t position) const;
  Value wide_word(size_t position) const;
  void enter_row(Value row);
  std::pair<Value, Value> enter_job(Value job, Value rows, Value job_length);

  at::TensorList like_;
  std::vector<Column> columns_;
  size_t row_width_;
  std::vector<std::pair<at::Tensor, at::Tensor>> write_backs_;

  Value row_;
  Value position_;
  std::pair<Value, Value> range_;
  Values addresses_;
};

}  // namespace torch_vk
