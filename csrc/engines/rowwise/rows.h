// The rows engine: for operators that pass over each row several times in one launch, such as softmax.
// On a GPU, a row that fits in its team's registers is read from memory once.
#pragma once

#include "engines/rowwise/reduce.h"

namespace torch_vk {

class Rows : public RowIteration {
 public:
  using RowIteration::RowIteration;

  // Whether one team for each row would leave the device idle, or run for too long. Reduce then serves
  // better.
  bool needs_stages() const;
  // Whether so many rows lie side by side that each member of a team would read its own line of the cache.
  bool crosses_memory(const at::TensorBase& input) const;

  void run(Keyed<void()> formula);

  // Within the formula: passes over the row, and what one thread does for all of it.
  Values fold(const Fold& fold, c10::function_ref<Values()> element) const;
  Value sum(ScalarType dtype, c10::function_ref<Value()> element) const;
  void each(Statements body) const;
  void once(Statements body) const;

 private:
  int rounds_to_hold(const Layout& layout, int64_t team_size) const;
  void hold(int rounds);

  const Layout* layout_ = nullptr;
  const Teams* teams_ = nullptr;
  Binding* of_row_ = nullptr;
  Value steps_;
  Values row_;
  int held_rounds_ = 0;
  std::map<size_t, PackArray> held_;  // by operand
};

}  // namespace torch_vk
