// Systems of equations with a triangular matrix.
#pragma once

#include "ops/linalg/common/matrices.h"

namespace torch_vk::linalg {

enum class Triangle : uint8_t { kLower, kUpper };
enum class Diagonal : uint8_t { kStored, kOnes };

// b becomes the solution of a x = b. The rest of `a` is not read.
void solve_triangular(const at::Tensor& a, const at::Tensor& b, Triangle triangle,
                      Diagonal diagonal = Diagonal::kStored);

// Within a formula: the same for one right-hand side, in one thread.
void substitute(const Array& a, const Array& x, Value batch, Value side, Value upper, Value divides);

// LAPACK's `info` for each matrix: where the first zero on the diagonal is, counting from 1, or else 0.
at::Tensor first_zero_on_diagonal(const at::Tensor& a);

}  // namespace torch_vk::linalg
