#pragma once

#include <ATen/core/Tensor.h>

namespace torch_vk {

// Views a mask of nn.MultiheadAttention so that it broadcasts to scores of this shape. Type 0 is
// [query, key], type 1 is [sample, key], and type 2 has the scores' own shape.
at::Tensor mask_for_scores(const at::Tensor& mask, std::optional<int64_t> type, c10::IntArrayRef scores);

}  // namespace torch_vk
