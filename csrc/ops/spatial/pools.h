// The kernels of pooling. Backward passes are deterministic.
#pragma once

#include "ops/spatial/windows.h"

namespace torch_vk::spatial {

// Tensors are (channels, spatial dims...), with or without a batch dim.
struct Pool {
  const char* name;
  size_t rank;
  Windows windows = {};  // without any, they adapt to the two shapes
  bool counts_padding = false;
  std::optional<int64_t> divisor = std::nullopt;

  void max(const at::Tensor& input, const at::Tensor& values, const at::Tensor& indices) const;
  void max_backward(const at::Tensor& grad, const at::Tensor& indices, const at::Tensor& grad_input) const;
  void average(const at::Tensor& input, const at::Tensor& out) const;
  void average_backward(const at::Tensor& grad, const at::Tensor& grad_input) const;
};

// Finds the greatest element of each window of `input`, and its row-major place within its channel.
// As on the CPU, that is the last NaN, or else the first of equals. All three tensors have a batch dim.
void find_maxima(Stencil& stencil, const at::Tensor& input, const at::Tensor& values,
                 const at::Tensor& indices, Keyed<Box(Coordinates)> window);

}  // namespace torch_vk::spatial
