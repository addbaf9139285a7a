// The LU factorisation with LAPACK's row pivoting, and what PyTorch builds on it: solve, inv, det, slogdet.
#include <ATen/native/BatchLinearAlgebra.h>

#include "backend/operators/registration.h"
#include "backend/runtime/table_cache.h"
#include "ops/linalg/common/small_matrices.h"
#include "ops/linalg/common/triangular.h"
#include "ops/linalg/solve/lu_panel.h"

namespace torch_vk::lu_ops {
namespace {

using namespace linalg;

// Finishes the columns from `begin` to `end`, and updates the later ones up to `reach`.
void factor_columns(const at::Tensor& a, int64_t begin, int64_t end, int64_t reach, const Pivoting& whole) {
  const int64_t width = end - begin > tune::kWidePanel ? tune::kWidePanel : kPanel;
  for (int64_t start = begin; start < end; start += width) {
    const int64_t stop = std::min(start + width, end);
    const at::Tensor panel = a.slice(1, start).slice(2, start, stop);
    if (width > kPanel) {
      factor_columns(a, start, stop, stop, whole);
    } else {
      const at::Tensor pivots = whole.pivots.slice(1, start, stop);
      factor_panel(panel, panel, {pivots, whole.infos, start, whole.exchanges});
      for (const at::Tensor& beside : {a.slice(2, 0, start), a.slice(2, stop)})
        exchange_rows("lu_factor", beside, pivots, start, false);
    }
    const at::Tensor upper = a.slice(1, start, stop).slice(2, stop, reach);
    solve_triangular(panel.slice(1, 0, stop - start), upper, Triangle::kLower, Diagonal::kOnes);
    subtract_product(a.slice(1, stop).slice(2, stop, reach), panel.slice(1, stop - start), upper);
  }
}

void factor(const at::Tensor& given, bool exchanges, bool raises, const at::Tensor& factors,
            const at::Tensor& pivots, const at::Tensor& infos) {
  check_factorable("lu_factor", given);
  const at::Tensor a = as_matrices(factors);
  const Pivoting pivoting{as_vectors(pivots), infos.view(-1), 0, exchanges};
  if (a.numel() == 0) {
    infos.zero_();
  } else if (a.size(2) <= kPanel && SmallMatrices::hold(a)) {
    factor_panel(batched_like(given, factors), a, pivoting);
  } else {
    factors.copy_(given);
    factor_columns(a, 0, pivots.size(-1), a.size(2), pivoting);
  }
  if (raises) at::_linalg_check_errors(infos, "torch.linalg.lu_factor_ex", given.dim() == 2);
}

// One thread does all for a right-hand side.
void solve_small(const at::Tensor& factors, const at::Tensor& pivots, const at::Tensor& sides,
                 const at::Tensor& out, bool transposed) {
  Cells cells("lu_solve", out.device(), out.size(0), out.size(2));
  const Array lu = cells.reads(transposed ? factors.mT() : factors);
  const Array pivot = cells.reads(pivots);
  const Array b = cells.reads(sides);
  const Array x = cells.writes(out);
  const Value undo = cells.scalar(transposed, c10::kBool);
  cells.run(
      [&](Value batch, Value side) {
        loop(0, x.size(1), [&](Value row) { x.store({batch, row, side}, b.load({batch, row, side})); });
        when(!undo, [&] { exchange(x, pivot, batch, side, 0, false); });
        loop(0, 2, [&](Value upper) { substitute(lu, x, batch, side, upper, (upper != 0) != undo); });
        when(undo, [&] { exchange(x, pivot, batch, side, 0, true); });
      },
      out.size(1) * out.size(1) / 2);
}

void solve(const at::Tensor& factors, const at::Tensor& all_pivots, const at::Tensor& sides, bool left,
           bool adjoint, const at::Tensor& out) {
  if (out.numel() == 0) return;
  check_factorable("lu_solve", factors);
  const at::Tensor lu = batched_like(adjoint ? factors.conj() : factors, out);
  const at::Tensor pivots = batched_like(all_pivots, out, 1);
  const at::Tensor x = as_matrices(left ? out : out.mT());
  if (x.size(1) <= tune::kLargestSubstitution)
    return solve_small(lu, pivots, batched_like(left ? sides : sides.mT(), out), x, left == adjoint);
  out.copy_(sides);
  if (left != adjoint) {
    exchange_rows("lu_solve", x, pivots, 0, false);
    solve_triangular(lu, x, Triangle::kLower, Diagonal::kOnes);
    solve_triangular(lu, x, Triangle::kUpper);
  } else {
    solve_triangular(lu.mT(), x, Triangle::kLower);
    solve_triangular(lu.mT(), x, Triangle::kUpper, Diagonal::kOnes);
    exchange_rows("lu_solve", x, pivots, 0, true);
  }
}

at::Tensor identity_like(const at::Tensor& a) {
  const int64_t n = a.size(-1);
  const auto make = [&] { return Tables{{at::eye(n, a.options())}}; };
  const std::array key{n, static_cast<int64_t>(a.scalar_type())};
  return (n <= kPanel ? cached_tables("identity", a.device(), key, make) : make()).tensors[0].expand_as(a);
}

void invert(const at::Tensor& a, bool raises, at::Tensor out, at::Tensor infos) {
  at::linalg_solve_ex_out(out, infos, a, a.numel() == 0 ? a : identity_like(a));
  if (raises) at::_linalg_check_errors(infos, "linalg.inv_ex", a.dim() == 2);
}

// PyTorch's derivative expects the factors of the transpose, if the matrix is real and contiguous.
void determinant(const at::Tensor& a, const at::Tensor& out, const at::Tensor& factors,
                 const at::Tensor& pivots) {
  factor(a.is_contiguous() && !a.is_complex() ? a.mT() : a, true, false, factors, pivots,
         new_tensor(out.sizes(), c10::kInt, a.device()));
  Cells cells("det", a.device(), out.numel(), 1);
  const Array lu = cells.reads(as_matrices(factors));
  const Array pivot = cells.reads(as_vectors(pivots));
  const Array result = cells.writes(out.view(-1));
  cells.run(
      [&](Value batch, Value /*only*/) {
        Variable product(cast(1, lu.pointer().dtype()));
        loop(0, lu.size(1), [&](Value i) {
          const Value x = lu.load({batch, i, i});
          product = product * select(pivot.load({batch, i}) == i + 1, x, -x);
        });
        result.store(batch, product);
      },
      a.size(-1));
}

// The iterator's output is the identity permutation, and its input the pivots.
void permute_by_pivots(at::TensorIterator& iter, int64_t steps, int64_t /*rows*/) {
  const at::Tensor order = iter.tensor(0).unsqueeze(-1);
  exchange_rows("lu_unpack", as_matrices(order), batched_like(iter.tensor(1), order, 1).narrow(1, 0, steps),
                0, false);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  namespace native = at::native;
  set_stub(native::unpack_pivots_stub, permute_by_pivots);
  structured<at::meta::structured_linalg_lu_solve>(m, "linalg_lu_solve", solve);
  structured<at::meta::structured_linalg_lu_factor_ex, 3>(m, "linalg_lu_factor_ex", factor);
  structured<native::structured_linalg_lu_out, 3>(m, "linalg_lu");
  structured<native::structured_lu_unpack_out, 3>(m, "lu_unpack");
  structured<native::structured__linalg_solve_ex_out, 4>(m, "_linalg_solve_ex");
  structured<at::meta::structured_linalg_inv_ex, 2>(m, "linalg_inv_ex", invert);
  structured<at::meta::structured__linalg_det, 3>(m, "_linalg_det", determinant);
  structured<native::structured__linalg_slogdet_out, 4>(m, "_linalg_slogdet");
}

}  // namespace torch_vk::lu_ops
