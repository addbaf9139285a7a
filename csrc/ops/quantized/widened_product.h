// A product whose right factor is cast, and perhaps scaled, on its way in.
#pragma once

#include <ATen/core/Tensor.h>

namespace torch_vk {

// out = left @ (right.to(dtype) * scales) + bias. That dtype is `left`'s, and holds all of `right`'s numbers.
// `scales` broadcasts to a row.
void multiply_widened(const at::Tensor& out, const at::Tensor& left, const at::Tensor& right,
                      const std::optional<at::Tensor>& scales, const std::optional<at::Tensor>& bias);

}  // namespace torch_vk
