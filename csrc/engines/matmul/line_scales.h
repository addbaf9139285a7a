// The powers of two that bring each line of a bfloat16 factor into float16's range.
#pragma once

#include "engines/matmul/operands/view.h"

namespace torch_vk::matmul {

// For each batch and line, one float32 whose square is the power of two that the line is divided by. A
// product of two such roots cannot overflow. It is negative if some element is then too small for float16 to
// hold exactly, and zero if no scale matters, since the line holds only zeros, or a NaN.
at::Tensor measure_lines(const Launch& launch, const Matrices& factor, int64_t batches, int64_t lines,
                         int64_t depth);

// What a line with this root is multiplied by.
Value factor_for(Value root);

}  // namespace torch_vk::matmul
