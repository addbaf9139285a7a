// Blocked reductions by reflectors from both sides. The reflectors stay packed in the matrix.
#pragma once

#include "ops/linalg/common/matrices.h"

namespace torch_vk::linalg {

struct Banded {
  at::Tensor packed;
  at::Tensor left_taus, right_taus;
};

// A Hermitian matrix, given by its lower triangle. The result has real bands on and below the diagonal.
Banded to_tridiagonal(const at::Tensor& lower);

// With at least as many rows as columns. The result has real bands on and above the diagonal.
Banded to_bidiagonal(const at::Tensor& tall);

}  // namespace torch_vk::linalg
