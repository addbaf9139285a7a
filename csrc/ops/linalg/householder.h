// Householder reflectors H = I - tau v v^H, in LAPACK's packed form: v starts with a 1 that is not stored.
#pragma once

#include "ops/linalg/matrices.h"

namespace torch_vk::linalg {

class Reflector {
 public:
  // The one whose adjoint turns column 0 of `a` into a real multiple of the first unit vector.
  // That multiple and the packed vector replace the column. `tau` is (batch, 1).
  Reflector(const at::Tensor& a, at::Tensor tau);

  const at::Tensor& vector() const { return vector_; }  // as a column

  // conj(tau) v^H a, as a row.
  at::Tensor project(const at::Tensor& a) const;
  // a = H^H a
  void apply(const at::Tensor& a) const;

 private:
  at::Tensor vector_;
  at::Tensor tau_;
};

// The reflector of column 0 of `a`, and its projection of the other columns. `packed` may be that column, or
// else is to replace it.
struct Projection {
  at::Tensor packed;
  at::Tensor row;
};
Projection project_beside(const at::Tensor& a, const at::Tensor& tau);

// R and the packed reflectors replace `a`. Gives their taus.
at::Tensor factor_qr(const at::Tensor& a);

// c = Q c or Q^H c, where Q is the product of the packed reflectors, one for each tau.
void multiply_by_q(const at::Tensor& packed, const at::Tensor& taus, const at::Tensor& c,
                   bool adjoint = false);

// The first columns of Q.
at::Tensor form_q(const at::Tensor& packed, const at::Tensor& taus, int64_t columns);

}  // namespace torch_vk::linalg
