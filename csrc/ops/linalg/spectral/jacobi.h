// Eigenvalues and singular values of tiny square matrices, by Jacobi's rotations in one thread's registers.
// Matrices are (batch, n, n), and the vectors may be absent. A matrix that is not finite gets NaN for values.
#pragma once

#include "ops/linalg/common/matrices.h"

namespace torch_vk::linalg {

// LAPACK iterates for the eigenvalues of larger matrices, and so fails on those that are not finite.
constexpr int kLargestClosedForm = 2;

// Reads the lower triangle. `failures` is 1 where LAPACK would not converge.
void eigh_by_rotations(const at::Tensor& lower, const at::Tensor& values, const at::Tensor& vectors,
                       const at::Tensor& failures);

// a = u diag(values) v^T. `failures` is `code_of_nan` for a matrix that holds a NaN.
void svd_by_rotations(const at::Tensor& a, const at::Tensor& u, const at::Tensor& values, const at::Tensor& v,
                      const at::Tensor& failures, int code_of_nan);

}  // namespace torch_vk::linalg
