// The outputs of one call to a structured operator, made or checked as its meta function asks.
#pragma once

#include <ATen/core/IListRef.h>
#include <ATen/core/Tensor.h>

#include "backend/operators/overlap_refusal.h"

namespace torch_vk {

class Outputs {
 public:
  enum class Mode : uint8_t { kFunctional, kInPlace, kOut };

  // A kernel that `works_in_place` can overwrite its first argument while it reads it.
  Outputs(Mode mode, std::initializer_list<at::Tensor> given, bool works_in_place = false,
          OverlapRefusal refusal = {})
      : mode_(mode), works_in_place_(works_in_place), refusal_(refusal) {
    std::ranges::copy(given, tensors_.begin());
  }

  // Before `prepare`, which gives a stand-in to an output that overlaps one of these. They must outlive it.
  void keep_apart_from(const auto&... arguments) {
    size_t position = 0;
    if (mode_ != Mode::kFunctional) (add_input(arguments, position++), ...);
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
  void add_input(const at::Tensor& input, size_t position) { inputs_.emplace_back(&input, position); }
  void add_input(const std::optional<at::Tensor>& input, size_t position) {
    if (input) add_input(*input, position);
  }
  void add_input(const at::ITensorListRef& inputs, size_t position) {
    for (const at::Tensor& input : inputs) add_input(input, position);
  }
  void add_input(const auto& /*no_tensor*/, size_t /*position*/) {}

  bool would_overwrite_input(const at::Tensor& out) const;

  Mode mode_;
  bool works_in_place_;
  OverlapRefusal refusal_;
  c10::SmallVector<std::pair<const at::Tensor*, size_t>, 4> inputs_;
  std::array<at::Tensor, 4> tensors_;
  std::array<at::Tensor, 4> stand_ins_;
};

// Checks an `out=` argument's dtype and device, and resizes it with PyTorch's usual warning.
// Returns whether it was resized.
bool prepare_out(const at::Tensor& out, c10::IntArrayRef sizes, const c10::TensorOptions& options);

}  // namespace torch_vk
