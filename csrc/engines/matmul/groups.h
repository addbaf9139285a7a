// Products of groups whose bounds lie on the device, as a mixture of experts has them. `ends` is int32, and
// says where each group ends. Nothing is read back, and the launches do not depend on the groups.
#pragma once

#include "engines/matmul/operands/matrices.h"

namespace torch_vk {

// Each group of the left factor's rows, times its own matrix of the right. Rows past the last stay as they
// are.
void multiply_row_groups(const char* name, const at::Tensor& left, Matrices right, const at::Tensor& ends,
                         const at::Tensor& out);

// Each group of terms gives one matrix of the result.
void multiply_term_groups(const char* name, const at::Tensor& left, const at::Tensor& right,
                          const at::Tensor& ends, const at::Tensor& out);

}  // namespace torch_vk
