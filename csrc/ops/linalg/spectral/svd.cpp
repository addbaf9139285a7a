// The singular value decomposition, by reduction to a real bidiagonal matrix. With its elements beside a zero
// diagonal, that gives Golub and Kahan's matrix, which has an eigenvalue -s for each singular value s. Its
// eigenvector interleaves the right singular vector with the negative of the left one.
#include <ATen/native/BatchLinearAlgebra.h>

#include "backend/operators/registration.h"
#include "ops/linalg/common/householder.h"
#include "ops/linalg/spectral/jacobi.h"
#include "ops/linalg/spectral/reduction_to_bands.h"
#include "ops/linalg/spectral/tridiagonal.h"

namespace torch_vk::svd_ops {
namespace {

using namespace linalg;

// LAPACK's code for a bad matrix argument, which PyTorch reports as non-finite input.
constexpr int kHoldsNaN = -4;

// The basis, with the signs that it had before QR, fills the top left of `out`, and the rest is the
// identity's.
void place_orthonormal(const at::Tensor& basis, const at::Tensor& packed, bool negate,
                       const at::Tensor& out) {
  Cells cells("svd", out);
  const Array q = cells.reads(basis);
  const Array r = cells.reads(packed);
  const Value negates = cells.scalar(negate, c10::kBool);
  const Array result = cells.writes(out);
  cells.run([&](Value batch, Value row, Value column) {
    const auto with_sign_kept = [&] {
      const Value x = q.load({batch, row, column});
      const Value lead = r.load({batch, column, column});
      return select(select(negates, lead > 0, lead < 0), -x, x);
    };
    result.store({batch, row, column},
                 value_if(maximum(row, column) < q.size(1), with_sign_kept, select(row == column, 1, 0)));
  });
}

// Rounding mixes the eigenvectors of -s and s when s is small, so their halves drift from orthogonality, by
// about epsilon / s. QR, from the largest s down, mends that and changes the product only by epsilon.
void orthonormalize(const at::Tensor& pairs, const at::Tensor& u, const at::Tensor& v) {
  const int64_t count = pairs.size(0);
  const int64_t n = pairs.size(2);
  // As one batch, so that both halves share their launches.
  const at::Tensor packed = at::cat({pairs.slice(1, 0, {}, 2).mT(), pairs.slice(1, 1, {}, 2).mT()}).mT();
  const at::Tensor bases = form_q(packed, factor_qr(packed), n);
  place_orthonormal(bases.slice(0, 0, count), packed.slice(0, 0, count), false, v);
  place_orthonormal(bases.slice(0, count), packed.slice(0, count), true, u);
}

void decompose_by_reduction(const at::Tensor& given, const at::Tensor& u, const at::Tensor& values,
                            const at::Tensor& v) {
  const int64_t n = given.size(2);
  const auto [a, left_taus, right_taus] = to_bidiagonal(given);
  const at::Tensor beside = new_vectors(values, 2 * n - 1);
  beside.slice(1, 0, {}, 2).copy_(at::real(a.diagonal(0, 1, 2)));
  beside.slice(1, 1, {}, 2).copy_(at::real(a.diagonal(1, 1, 2)));
  const Tridiagonal golub_kahan(new_vectors(values, 2 * n).zero_(), beside);
  values.copy_(golub_kahan.eigenvalues(n).abs_());
  if (!u.defined()) return;

  orthonormalize(golub_kahan.eigenvectors(n), u, v);
  multiply_by_q(a, left_taus, u.slice(1, 0, a.size(1)).slice(2, 0, a.size(1)));
  multiply_by_q(a.slice(2, 1).mT(), right_taus, v.slice(1, 1));
}

// given = u diag(values) v^T, with at least as many rows as columns. `u` and `v` may be absent.
// QR does most of the work for a very tall matrix, since it runs on matrix products.
void decompose_tall(const at::Tensor& given, const at::Tensor& u, const at::Tensor& values,
                    const at::Tensor& v) {
  const int64_t n = given.size(2);
  if (given.size(1) <= tune::kMostReducedAspect * n) return decompose_by_reduction(given, u, values, v);
  const at::Tensor packed = new_matrices(given, given.size(1), n).copy_(given);
  const at::Tensor taus = factor_qr(packed);
  decompose_by_reduction(packed.slice(1, 0, n).triu(), u, values, v);
  if (u.defined()) multiply_by_q(packed, taus, u);
}

void svd(const at::Tensor& matrices, bool /*full_matrices*/, bool with_vectors,
         const std::optional<std::string_view>& /*driver*/, const at::Tensor& u, const at::Tensor& values,
         const at::Tensor& vh, const at::Tensor& infos) {
  check_factorable("linalg.svd", matrices);
  const at::Tensor a = batched_like(matrices, matrices);
  const at::Tensor left = with_vectors ? as_matrices(u) : at::Tensor();
  const at::Tensor right = with_vectors ? as_matrices(vh).mT() : at::Tensor();
  if (a.size(1) == a.size(2) && a.size(1) <= tune::kLargestRotated)
    return svd_by_rotations(a, left, as_vectors(values), right, infos.view(-1), kHoldsNaN);
  if (a.size(1) >= a.size(2)) {
    decompose_tall(a, left, as_vectors(values), right);
  } else {
    decompose_tall(a.mT(), right, as_vectors(values), left);
  }
  infos.view({-1, 1}).masked_fill_(largest_parts(a.flatten(1)).isnan(), kHoldsNaN);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  set_stub(at::native::svd_stub, svd);
  structured<at::native::structured__linalg_svd_out, 3>(m, "_linalg_svd");
#if TORCH_VK_HAS_POLAR_DECOMPOSITION
  structured<at::native::structured_linalg_polar_out, 2>(m, "linalg_polar");
#endif
}

}  // namespace torch_vk::svd_ops
