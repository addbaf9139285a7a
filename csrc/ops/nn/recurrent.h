// The fused cells, as whole layers use them.
#pragma once

#include <ATen/core/Tensor.h>

namespace torch_vk::recurrent_ops {

// Whether a tensor needs a cell of plain operators.
bool prevents_fusing(const at::Tensor& tensor);

// The gradients of the input's gates, of the hidden state's gates, and of the old state by the direct way.
// That of the new state is the sum of the two given, of which the second may be absent.
std::tuple<at::Tensor, at::Tensor, at::Tensor> gru_gradients(const at::Tensor& grad_hy,
                                                             const at::Tensor& more,
                                                             const at::Tensor& workspace);

}  // namespace torch_vk::recurrent_ops
