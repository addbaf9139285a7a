// The rules of scaled_dot_product_attention that compiled graphs share with eager mode. They take traced
// tensors, with symbolic sizes, too.
#pragma once

#include <ATen/core/Tensor.h>

namespace torch_vk::attention {

struct Call {
  at::Tensor query, key, value;
  std::optional<at::Tensor> mask;
  double dropout;
  bool causal, grouped;

  // Whether the kernels that store no scores take it. If not, PyTorch's math path does, and raises the
  // errors.
  bool fuses() const;

  // Hands such a call to `attend` with four dims for each tensor.
  using Attend = c10::function_ref<at::Tensor(const Call&)>;
  at::Tensor in_four_dims(Attend attend) const;
};

// Room for the result of a call in four dims.
at::Tensor new_result(const at::Tensor& query, const at::Tensor& value, double dropout);

}  // namespace torch_vk::attention
