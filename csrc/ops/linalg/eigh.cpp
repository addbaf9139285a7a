// The Hermitian eigenproblem, by reduction to a real tridiagonal matrix.
#include <ATen/native/BatchLinearAlgebra.h>

#include "backend/registration.h"
#include "engines/team.h"
#include "ops/linalg/householder.h"
#include "ops/linalg/jacobi.h"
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
    a.store({batch, row, column}, hermitian_element(given, batch, row, column));
  });
  return whole;
}

// Column 0 becomes its packed reflector H, and the square beside it H^H a H, which is a - v w^H - w v^H.
void reflect_both_sides(const at::Tensor& a, const at::Tensor& taus) {
  const Projection projection = project_beside(a, taus);
  const at::Tensor v_w_v = new_matrices(a, a.size(1), 3);
  Launch launch("eigh", a.device());
  const Teams team(launch, a.size(0), Teams::size_for(launch, a.size(1)));
  const Array packed = launch.reads(projection.packed);
  const Array row = launch.reads(projection.row);
  const Array tau = launch.reads(taus);
  const Array column = launch.writes(a.select(2, 0));
  const Array factors = launch.writes(v_w_v);
  launch.dispatch(team.grid(a.size(1)), [&] {
    const Value batch = team.job();
    const auto vector = [&](Value i) { return select(i == 0, 1, packed.load({batch, i})); };
    const Fold sum = Fold::sum(row.pointer().dtype());
    const Values total = sum.result(team.fold(
        sum, 0, row.size(1), [&](Value i) { return sum.lift({vector(i) * row.load({batch, i})}); }));
    const Value overlap = real(tau.load({batch, 0}) * total[0]) * 0.5;
    team.each(0, row.size(1), [&](Value i) {
      const Value v = vector(i);
      column.store({batch, i}, packed.load({batch, i}));
      factors.store({batch, i, 0}, v);
      factors.store({batch, i, 1}, conj(row.load({batch, i})) - overlap * v);
      factors.store({batch, i, 2}, v);
    });
  });
  subtract_product(a.slice(2, 1), v_w_v.slice(2, 0, 2), v_w_v.slice(2, 1).mH());
}

// `vectors` may be absent.
void eigh_by_reduction(const at::Tensor& lower, const at::Tensor& values, const at::Tensor& vectors,
                       const at::Tensor& failures) {
  const at::Tensor a = from_lower_triangle(lower);
  const int64_t n = a.size(1);
  const at::Tensor taus = new_vectors(a, n - 1);
  for (int64_t step = 0; step + 1 < n; ++step)
    reflect_both_sides(corner(a, step + 1, step), taus.narrow(1, step, 1));
  const Tridiagonal reduced(at::real(a.diagonal(0, 1, 2)), at::real(a.diagonal(-1, 1, 2)));
  values.copy_(reduced.eigenvalues(n));
  failures.copy_(reduced.is_finite().logical_not());
  if (!vectors.defined()) return;
  vectors.copy_(reduced.eigenvectors(n));
  multiply_by_q(a.slice(1, 1), taus, vectors.slice(1, 1));
}

void eigh(const at::Tensor& given, std::string_view triangle, bool with_vectors, const at::Tensor& values,
          const at::Tensor& vectors) {
  if (given.numel() == 0) return;
  check_factorable("linalg.eigh", given);
  const at::Tensor a = batched_like(given, given);
  const at::Tensor failures = new_tensor(values.sizes().slice(0, given.dim() - 2), c10::kInt, given.device());
  const auto decompose = a.size(1) <= tune::kLargestRotated ? eigh_by_rotations : eigh_by_reduction;
  decompose(std::toupper(triangle[0]) == 'U' ? a.mH() : a, as_vectors(values),
            with_vectors ? as_matrices(vectors) : at::Tensor(), failures.view(-1));
  at::_linalg_check_errors(failures, "linalg.eigh", given.dim() == 2);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  structured<at::meta::structured__linalg_eigh, 2>(m, "_linalg_eigh", eigh);
#if TORCH_VK_HAS_MATRIX_SQRTH
  shared_kernels(m, {"linalg_matrix_sqrth"});
#endif
}

}  // namespace torch_vk::eigh_ops
