// Small matrices, each of which a team works on in workgroup memory.
#pragma once

#include "engines/rowwise/team_scratch.h"

namespace torch_vk::linalg {

// Within a formula.
struct SmallMatrix {
  Value operator()(Value row, Value column) const { return scratch[row + column * pitch]; }
  void set(Value row, Value column, Value x) const { scratch.set(row + column * pitch, x); }
  void each_element(c10::function_ref<void(Value row, Value column)> body) const;

  const TeamScratch& team;
  TeamScratch::ScratchArray scratch;
  Value batch, rows, columns, pitch;
};

class SmallMatrices : public Launch {
 public:
  static bool hold(const at::Tensor& matrices);

  SmallMatrices(const char* name, const at::Tensor& matrices)
      : Launch(name, matrices.device()), matrices_(matrices) {}

  // The formula gets a copy of one matrix.
  void run(Keyed<void(const SmallMatrix&)> formula, int64_t steps_per_element);

 private:
  at::Tensor matrices_;
};

}  // namespace torch_vk::linalg
