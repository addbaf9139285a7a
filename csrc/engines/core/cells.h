// One thread for each element of a batch of matrices or vectors. One kernel serves all shapes.
#pragma once

#include "launch/launch.h"

namespace torch_vk {

class Cells : public Launch {
 public:
  // Neighbouring threads take neighbouring rows.
  Cells(const Launch& begun, int64_t batches, int64_t rows, int64_t columns)
      : Launch(begun), batches_(batches), rows_(rows), columns_(columns) {}
  Cells(const char* name, c10::Device device, int64_t batches, int64_t rows, int64_t columns = 1)
      : Cells(Launch(name, device), batches, rows, columns) {}
  Cells(const char* name, const at::Tensor& like)
      : Cells(name, like.device(), like.size(0), like.size(1), like.dim() > 2 ? like.size(2) : 1) {}

  // The formula takes (batch, row, column), or (batch, row).
  template <class Formula>
  void run(const Formula& formula, int64_t repeats = 1) {
    if constexpr (std::is_invocable_v<Formula, Value, Value>) {
      run_keyed([&](Value batch, Value row, Value /*column*/) { formula(batch, row); }, repeats);
    } else {
      run_keyed(formula, repeats);
    }
  }

 private:
  void run_keyed(Keyed<void(Value, Value, Value)> formula, int64_t repeats);

  int64_t batches_;
  int64_t rows_;
  int64_t columns_;
};

}  // namespace torch_vk
