// The eigenproblem of real symmetric tridiagonal matrices. The work depends only on the shape, so nothing
// waits for the device, and no input can fail to converge.
#pragma once

#include "ops/linalg/common/matrices.h"

namespace torch_vk::linalg {

class Tridiagonal {
 public:
  // (batch, n) and (batch, n - 1).
  Tridiagonal(const at::Tensor& diagonal, const at::Tensor& beside);

  // The lowest ones, ascending, or NaN if the matrix is not finite.
  at::Tensor eigenvalues(int64_t count) const;
  // In the same order, as columns.
  at::Tensor eigenvectors(int64_t count) const;

  // (batch)
  at::Tensor is_finite() const { return peaks_.isfinite().squeeze(1); }

 private:
  // (batch, 2, n): the diagonal, and the element before each of its own. They are scaled to below 1, and
  // are zero for a matrix that is not finite.
  at::Tensor bands_;
  at::Tensor peaks_;  // the largest magnitude before that
};

}  // namespace torch_vk::linalg
