// The outputs of one call to a structured operator, made or checked as its meta function asks.
#pragma once

#include <ATen/core/Tensor.h>

namespace torch_vk {

class Outputs {
 public:
  enum class Mode : uint8_t { kFunctional, kInPlace, kOut };

  Outputs(Mode mode, std::initializer_list<at::Tensor> given) : mode_(mode) {
    std::ranges::copy(given, tensors_.begin());
  }

  // With `exact`, the kernel gets these very strides, through a stand-in if need be.
  void prepare(size_t index, c10::IntArrayRef sizes, c10::IntArrayRef strides,
               const c10::TensorOptions& options, bool exact);

  // What the kernel writes.
  const at::Tensor& operator[](size_t index) const {
    return stand_ins_[index].defined() ? stand_ins_[index] : tensors_[index];
  }

  // What the caller gets.
  at::Tensor finish(size_t index);

 private:
  Mode mode_;
  std::array<at::Tensor, 4> tensors_;
  std::array<at::Tensor, 4> stand_ins_;
};

// Checks an `out=` argument's dtype and device, and resizes it with PyTorch's usual warning.
// Returns whether it was resized.
bool prepare_out(const at::Tensor& out, c10::IntArrayRef sizes, const c10::TensorOptions& options);

}  // namespace torch_vk
