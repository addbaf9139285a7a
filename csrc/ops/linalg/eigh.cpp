// The Hermitian eigenproblem, by reduction to a real tridiagonal matrix.
#include <ATen/native/BatchLinearAlgebra.h>

#include "backend/registration.h"
#include "ops/linalg/householder.h"
#include "ops/linalg/tridiagonal.h"

namespace torch_vk::eigh_ops {
namespace {

using namespace linalg;

at::Tensor from_lower_triangle(const at::Tensor& lower) {
  at::Tensor whole = new_matrices(lower, lower.size(1), lower.size(1));
  Cells cells("eigh", whole);
  const Array given = cells.reads(lower);
  const Array a = cells.writes(whole);
  cells.run([&](Value batch, Value row, Value column) {
    const Value x = given.load({batch, maximum(row, column), minimum(row, column)});
    a.store({batch, row, column}, select(row == column, real(x), select(row > column, x, conj(x))));
  });
  return whole;
}

// a = H^H a H, which is a - v w^H - w v^H.
void reflect_both_sides(const at::Tensor& a, const Reflector& reflector) {
  const at::Tensor projection = reflector.project(a);
  const at::Tensor v_w_v = new_matrices(a, a.size(1), 3);
  Cells cells("eigh", reflector.vector());
  const Array vector = cells.reads(reflector.vector());
  const Array row = cells.reads(projection);
  const Array overlap = cells.reads(reflector.project(projection.mH()));
  const Array factors = cells.writes(v_w_v);
  cells.run([&](Value batch, Value i) {
    const Value v = vector.load({batch, i, 0});
    factors.store({batch, i, 0}, v);
    factors.store({batch, i, 1}, conj(row.load({batch, 0, i})) - real(overlap.load({batch, 0, 0})) * 0.5 * v);
    factors.store({batch, i, 2}, v);
  });
  subtract_product(a, v_w_v.slice(2, 0, 2), v_w_v.slice(2, 1).mH());
}

// `matrices` holds the input, and receives the eigenvectors.
void eigh(const at::Tensor& values, const at::Tensor& matrices, const at::Tensor& infos, bool upper,
          bool with_vectors) {
  check_factorable("linalg.eigh", matrices);
  const at::Tensor given = as_matrices(matrices);
  const at::Tensor a = from_lower_triangle(upper ? given.mH() : given);
  const int64_t n = a.size(1);
  const at::Tensor taus = new_vectors(a, n - 1);
  for (int64_t step = 0; step + 1 < n; ++step) {
    reflect_both_sides(corner(a, step + 1, step + 1),
                       Reflector(corner(a, step + 1, step), taus.narrow(1, step, 1)));
  }
  const Tridiagonal reduced(at::real(a.diagonal(0, 1, 2)), at::real(a.diagonal(-1, 1, 2)));
  as_vectors(values).copy_(reduced.eigenvalues(n));
  // LAPACK iterates, and so fails on what is not finite, only from this size on.
  if (n > 2) infos.view(-1).copy_(reduced.is_finite().logical_not());
  if (!with_vectors) return;
  given.copy_(reduced.eigenvectors(n));
  multiply_by_q(a.slice(1, 1), taus, given.slice(1, 1));
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  set_stub(at::native::linalg_eigh_stub, eigh);
  structured<at::native::structured__linalg_eigh_out, 2>(m, "_linalg_eigh");
#if TORCH_VK_HAS_MATRIX_SQRTH
  shared_kernels(m, {"linalg_matrix_sqrth"});
#endif
}

}  // namespace torch_vk::eigh_ops
