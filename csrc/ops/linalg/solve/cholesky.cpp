// The Cholesky factorisation, and solving and inverting with it.
#include <ATen/native/BatchLinearAlgebra.h>
#include <ATen/native/LinearAlgebraUtils.h>

#include "backend/operators/registration.h"
#include "ops/linalg/common/small_matrices.h"
#include "ops/linalg/common/triangular.h"

namespace torch_vk::cholesky_ops {
namespace {

using namespace linalg;

// Of blocks that start on the diagonal in column `start`. Zeros go above the diagonal.
void factor_block(const at::Tensor& given, const at::Tensor& factors, int64_t start,
                  const at::Tensor& infos) {
  SmallMatrices matrices("cholesky", given);
  const Array out = matrices.writes(factors);
  const Array info = matrices.writes(infos);
  const Value first = matrices.index(start);
  matrices.run(
      [&](const SmallMatrix& a) {
        Variable failure(convert(0, first.type()));
        loop(0, a.columns, [&](Value j) {
          a.team.each(j, a.rows, [&](Value row) {
            // Summed apart, so that small terms do not each round at the size of the element.
            Variable taken(convert(0, out.pointer().dtype()));
            loop(0, j, [&](Value k) { taken = multiply_add(a(row, k), conj(a(j, k)), taken); });
            a.set(row, j, a(row, j) - taken);
          });
          const Value pivot = real(a(j, j));
          const Value positive = pivot > 0;
          const Value root = select(positive, sqrt(pivot), pivot);
          failure = select(failure == 0 && !positive, first + j + 1, failure);
          a.team.meet();
          a.team.each(j, a.rows, [&](Value row) {
            a.set(row, j, select(row == j, root, select(positive, a(row, j) / root, 0)));
          });
        });
        a.each_element([&](Value row, Value column) {
          out.store({a.batch, row, column}, select(row >= column, a(row, column), 0));
        });
        a.team.once(
            [&] { when(first == 0 || info.load(a.batch) == 0, [&] { info.store(a.batch, failure); }); });
      },
      given.size(2) / 4);
}

// Finishes the columns from `begin` to `end`, which have taken what all those before `begin` give.
void factor_columns(const at::Tensor& a, int64_t begin, int64_t end, const at::Tensor& infos) {
  if (end - begin <= kPanel) {
    const at::Tensor block = a.slice(1, begin, end).slice(2, begin, end);
    factor_block(block, block, begin, infos);
    return solve_triangular(block.conj(), a.slice(1, end).slice(2, begin, end).mT(), Triangle::kLower);
  }
  const int64_t width = end - begin > tune::kWidePanel ? tune::kWidePanel : kPanel;
  for (int64_t start = begin; start < end; start += width) {
    const int64_t stop = std::min(start + width, end);
    const at::Tensor finished = a.slice(1, start).slice(2, begin, start);
    subtract_product(a.slice(1, start).slice(2, start, stop), finished,
                     finished.slice(1, 0, stop - start).mH());
    factor_columns(a, start, stop, infos);
  }
}

// The caller clears the other triangle.
void factor(const at::Tensor& matrices, const at::Tensor& infos, bool upper) {
  check_factorable("cholesky", matrices);
  factor_columns(as_matrices(upper ? matrices.mT() : matrices), 0, matrices.size(-1), infos.view(-1));
}

void cholesky(const at::Tensor& given, bool upper, bool raises, const at::Tensor& out,
              const at::Tensor& infos) {
  check_factorable("cholesky", given);
  if (given.numel() == 0) {
    infos.zero_();
  } else if (given.size(-1) <= kPanel) {
    factor_block(batched_like(upper ? given.mT() : given, out), as_matrices(upper ? out.mT() : out), 0,
                 infos.view(-1));
  } else {
    factor(out.copy_(given), infos, upper);
    upper ? out.triu_() : out.tril_();
  }
  if (raises) at::_linalg_check_errors(infos, "linalg.cholesky_ex", given.dim() == 2);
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
  structured<at::meta::structured_linalg_cholesky_ex, 2>(m, "linalg_cholesky_ex", cholesky);
  shared_kernels(m, {"cholesky_inverse", "cholesky_inverse.out"});
  m.impl("_cholesky_solve_helper", solve);
#if TORCH_VK_HAS_CHOLESKY_KERNEL
  shared_kernels(m, {"cholesky", "cholesky.out"});
#endif
}

}  // namespace torch_vk::cholesky_ops
