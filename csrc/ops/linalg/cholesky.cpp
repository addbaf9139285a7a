// The Cholesky factorisation, and solving and inverting with it.
#include <ATen/native/BatchLinearAlgebra.h>
#include <ATen/native/LinearAlgebraUtils.h>

#include "backend/registration.h"
#include "ops/linalg/triangular.h"

namespace torch_vk::cholesky_ops {
namespace {

using namespace linalg;

// Finishes one column of a panel, which starts on the diagonal in column `start`. Each thread works out the
// pivot for itself, so its root goes to `roots`, where it overwrites nothing that they read.
void finish_column(const at::Tensor& panel, int64_t start, int64_t column, const at::Tensor& roots,
                   const at::Tensor& infos) {
  Cells cells("cholesky", panel.device(), panel.size(0), panel.size(1) - column);
  const Array a = cells.writes(panel);
  const Array diagonal = cells.writes(roots);
  const Array info = cells.writes(infos);
  const Value first = cells.index(start);
  const Value j = cells.index(column);
  cells.run(
      [&](Value batch, Value below) {
        const Value row = j + below;
        Variable pivot(real(a.load({batch, j, j})));
        Variable rest(a.load({batch, row, j}));
        loop(0, j, [&](Value k) {
          const Value above = a.load({batch, j, k});
          pivot = pivot - squared_magnitude(above);
          rest = multiply_add(-a.load({batch, row, k}), conj(above), rest);
        });
        const Value positive = pivot > 0;
        const Value root = select(positive, sqrt(pivot), pivot);
        when(
            below > 0, [&] { a.store({batch, row, j}, select(positive, rest / root, 0)); },
            [&] {
              diagonal.store({batch, first + j}, root);
              when(!positive && info.load(batch) == 0, [&] { info.store(batch, first + j + 1); });
            });
      },
      column);
}

// The caller clears the other triangle.
void factor(const at::Tensor& matrices, const at::Tensor& infos, bool upper) {
  check_factorable("cholesky", matrices);
  const at::Tensor a = as_matrices(upper ? matrices.mT() : matrices);
  const int64_t n = a.size(1);
  const at::Tensor roots = new_vectors(a, n);
  const at::Tensor info = infos.zero_().view(-1);
  for (int64_t start = 0; start < n; start += kPanel) {
    const at::Tensor panel = corner(a, start, start).slice(2, 0, kPanel);
    const at::Tensor finished = a.slice(1, start).slice(2, 0, start);
    subtract_product(panel, finished, finished.slice(1, 0, kPanel).mH());
    for (int64_t column = 0; column < panel.size(2); ++column)
      finish_column(panel, start, column, roots, info);
  }
  a.diagonal(0, 1, 2).copy_(roots);
}

void solve_in_place(const at::Tensor& factors, const at::Tensor& b, bool upper) {
  solve_triangular(upper ? factors.mH() : factors, b, Triangle::kLower);
  solve_triangular(upper ? factors : factors.mH(), b, Triangle::kUpper);
}

at::Tensor solve(const at::Tensor& sides, const at::Tensor& factors, bool upper) {
  check_factorable("cholesky_solve", factors);
  at::native::linearSolveCheckInputs(sides, factors, "cholesky_solve");
  at::Tensor x = at::native::cloneBatchedColumnMajor(sides);
  solve_in_place(batched_like(factors, x), as_matrices(x), upper);
  return x;
}

// `infos` may be on the host.
at::Tensor& invert(at::Tensor& matrices, at::Tensor& infos, bool upper) {
  check_factorable("cholesky_inverse", matrices);
  const at::Tensor a = as_matrices(matrices);
  if (a.numel() == 0) return matrices;
  infos.view(-1).copy_(first_zero_on_diagonal(a));
  const at::Tensor inverse = new_matrices(a, a.size(1), a.size(1));
  set_identity(inverse);
  solve_triangular(upper ? a.mH() : a, inverse, Triangle::kLower);
  a.copy_(product(inverse.mH(), inverse));
  return matrices;
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  set_stub(at::native::cholesky_stub, factor);
  set_stub(at::native::cholesky_inverse_stub, invert);
  structured<at::native::structured_linalg_cholesky_ex_out, 2>(m, "linalg_cholesky_ex");
  shared_kernels(m, {"cholesky_inverse", "cholesky_inverse.out"});
  m.impl("_cholesky_solve_helper", solve);
#if TORCH_VK_HAS_CHOLESKY_KERNEL
  shared_kernels(m, {"cholesky", "cholesky.out"});
#endif
}

}  // namespace torch_vk::cholesky_ops
