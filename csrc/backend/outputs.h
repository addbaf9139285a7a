// The outputs of one call to a structured operator, made or checked as its meta function asks.
#pragma once

#include <ATen/core/IListRef.h>
#include <ATen/core/Tensor.h>

namespace torch_vk {

class Outputs {
 public:
  enum class Mode : uint8_t { kFunctional, kInPlace, kOut };

  // A kernel that `works_in_place` can overwrite its first argument while it reads it.
  Outputs(Mode mode, std::initializer_list<at::Tensor> given, bool works_in_place = false)
      : mode_(mode), works_in_place_(works_in_place) {
    std::ranges::copy(given, tensors_.begin());
  }

  // With `exact`, the kernel gets these very strides, through a stand-in if need be.
  void prepare(size_t index, c10::IntArrayRef sizes, c10::IntArrayRef strides,
               const c10::TensorOptions& options, bool exact);

  // After `prepare`: gives a stand-in to each output that overlaps this argument.
  void keep_apart_from(const at::Tensor& input, bool is_first);
  void keep_apart_from(const at::OptionalTensorRef& input, bool is_first) {
    keep_apart_from(input.getTensorRef(), is_first);
  }
  void keep_apart_from(const at::ITensorListRef& inputs, bool /*is_first*/) {
    for (const at::Tensor& input : inputs) keep_apart_from(input, false);
  }
  void keep_apart_from(const auto& /*no_tensor*/, bool /*is_first*/) {}

  bool are_new() const { return mode_ == Mode::kFunctional; }

  // What the kernel writes.
  const at::Tensor& operator[](size_t index) const {
    return stand_ins_[index].defined() ? stand_ins_[index] : tensors_[index];
  }

  // What the caller gets.
  at::Tensor finish(size_t index);

 private:
  Mode mode_;
  bool works_in_place_;
  std::array<at::Tensor, 4> tensors_;
  std::array<at::Tensor, 4> stand_ins_;
};

// Checks an `out=` argument's dtype and device, and resizes it with PyTorch's usual warning.
// Returns whether it was resized.
bool prepare_out(const at::Tensor& out, c10::IntArrayRef sizes, const c10::TensorOptions& options);

}  // namespace torch_vk
