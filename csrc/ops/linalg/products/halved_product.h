// float32 products on the matrix units, for torch.set_float32_matmul_precision. float16 has the 11 bits of
// TensorFloat-32, and a power of two for each row and column stands in for the range.
#pragma once

#include "engines/matmul/matmul.h"

namespace torch_vk {

bool may_round_to_halves(const Launch& launch, const at::Tensor& left, const at::Tensor& right);

// The epilogue's handles belong to `launch`.
void multiply_in_halves(const Launch& launch, const at::Tensor& left, const at::Tensor& right,
                        const at::Tensor& out, Matmul::Epilogue finish);

}  // namespace torch_vk
