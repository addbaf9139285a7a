// The Schur form of small general matrices, each found by one thread.
#pragma once

#include "ops/linalg/common/matrices.h"

namespace torch_vk::linalg {

// given * basis = basis * triangle * 2^exponent. Both are complex, and the basis is unitary but for the
// scales of its rows. A real matrix gets real eigenvalues and exactly conjugate pairs, the upper one first.
struct Schur {
  at::Tensor triangle, basis, exponents;
};

Schur schur_form(const at::Tensor& matrices);

// Within a formula, for numbers of this type.
Value epsilon_of(Value like);
Value negligible_beside_one(Value like);  // so small that dividing by it is still safe

}  // namespace torch_vk::linalg
