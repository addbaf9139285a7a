// The Hermitian eigenproblem, by reduction to a real tridiagonal matrix.
#include <ATen/native/BatchLinearAlgebra.h>

#include "backend/operators/registration.h"
#include "ops/linalg/common/householder.h"
#include "ops/linalg/spectral/jacobi.h"
#include "ops/linalg/spectral/reduction_to_bands.h"
#include "ops/linalg/spectral/tridiagonal.h"

namespace torch_vk::eigh_ops {
namespace {

using namespace linalg;

// `vectors` may be absent.
void eigh_by_reduction(const at::Tensor& lower, const at::Tensor& values, const at::Tensor& vectors,
                       const at::Tensor& failures) {
  const auto [a, taus, unused] = to_tridiagonal(lower);
  const int64_t n = a.size(1);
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
