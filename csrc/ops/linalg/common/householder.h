// Householder reflectors H = I - tau v v^H, in LAPACK's packed form: v starts with a 1 that is not stored.
#pragma once

#include "ops/linalg/common/matrices.h"

namespace torch_vk::linalg {

// How many are applied together, by matrix products.
int64_t reflectors_in_panel(const at::Tensor& a);

// R and the packed reflectors replace `a`. Gives their taus.
at::Tensor factor_qr(const at::Tensor& a);

// c = Q c or Q^H c, where Q is the product of the packed reflectors, one for each tau.
void multiply_by_q(const at::Tensor& packed, const at::Tensor& taus, const at::Tensor& c,
                   bool adjoint = false);

// The first columns of Q.
at::Tensor form_q(const at::Tensor& packed, const at::Tensor& taus, int64_t columns);

}  // namespace torch_vk::linalg
