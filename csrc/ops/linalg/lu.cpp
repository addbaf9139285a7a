// The LU factorisation with LAPACK's row pivoting, and what PyTorch builds on it: solve, inv, det, slogdet.
#include <ATen/native/BatchLinearAlgebra.h>

#include "backend/registration.h"
#include "engines/reduce.h"
#include "ops/linalg/triangular.h"

namespace torch_vk::lu_ops {
namespace {

using namespace linalg;

// Of (size, row). The first wins a tie.
Values larger(const Values& one, const Values& other) {
  const Value takes = other[0] > one[0] || (other[0] == one[0] && other[1] < one[1]);
  return {select(takes, other[0], one[0]), select(takes, other[1], one[1])};
}

// `candidates` are the elements of column `step` from the diagonal down. Rows are counted from 1.
void choose_pivot(const at::Tensor& candidates, int64_t step, const at::Tensor& pivots,
                  const at::Tensor& infos) {
  Reduce reduce("lu_factor", candidates, dim_set(1, 2));
  const Value x = reduce.input(candidates);
  const Value below = reduce.position_in_row();
  const Value first = reduce.index(step + 1);
  const Value earlier_info = reduce.input(infos);
  const Output info = reduce.output(infos);
  const Output pivot = reduce.output(pivots.narrow(1, step, 1));
  reduce.run(
      {{c10::toRealValueType(candidates.scalar_type()), c10::kInt}, larger},
      [&] {
        const Value size = x.is_complex() ? abs(real(x)) + abs(imag(x)) : abs(x);
        return Values{select(isnan(size), kInfinity, size), first + below};
      },
      [&](const Values& best) {
        pivot.store(best[1]);
        info.store(select(earlier_info == 0 && best[0] == 0, first, earlier_info));
      });
}

// Exchanges rows as `pivots` say, whose first one is for row `start`; or undoes that.
void exchange_rows(const char* name, const at::Tensor& matrices, const at::Tensor& pivots, int64_t start,
                   bool undo) {
  Cells cells(name, matrices.device(), matrices.size(0), matrices.size(2));
  const Array a = cells.writes(bits(matrices));
  const Array pivot = cells.reads(pivots);
  const Value first = cells.index(start);
  const Value backwards = cells.scalar(undo, c10::kBool);
  cells.run(
      [&](Value batch, Value column) {
        loop(0, pivot.size(1), [&](Value step) {
          const Value i = select(backwards, pivot.size(1) - 1 - step, step);
          const Value other = pivot.load({batch, i}) - 1;
          const Value valid = other >= 0 && other < a.size(1);
          fault_unless(valid, "pivots must lie between 1 and the number of rows");
          when(valid, [&] {
            const Value moved = a.load({batch, first + i, column});
            a.store({batch, first + i, column}, a.load({batch, other, column}));
            a.store({batch, other, column}, moved);
          });
        });
      },
      pivots.size(1));
}

// Clears the first column of a panel below its first row, leaving the multipliers there.
// Dependent rows should cancel to exact zeros, as they mostly do on the CPU: so nothing is fused, and equal
// elements give 1, which complex division does not promise.
void eliminate(const at::Tensor& panel) {
  Cells cells("lu_factor", panel.device(), panel.size(0), panel.size(1) - 1);
  const Array a = cells.writes(panel);
  cells.run(
      [&](Value batch, Value below) {
        const Value row = below + 1;
        const Value pivot = a.load({batch, 0, 0});
        const Value x = a.load({batch, row, 0});
        const Value multiplier = select(pivot == 0, x, select(x == pivot, 1, x / pivot));
        a.store({batch, row, 0}, multiplier);
        loop(1, a.size(2), [&](Value column) {
          a.store({batch, row, column},
                  a.load({batch, row, column}) - multiplier * a.load({batch, 0, column}));
        });
      },
      panel.size(2));
}

void factor(const at::Tensor& matrices, const at::Tensor& all_pivots, const at::Tensor& all_infos,
            bool pivoting) {
  check_factorable("lu_factor", matrices);
  const at::Tensor a = as_matrices(matrices);
  const at::Tensor pivots = as_vectors(all_pivots);
  const at::Tensor infos = all_infos.zero_().view({a.size(0), 1});
  if (a.numel() == 0) return;
  const int64_t steps = pivots.size(1);
  for (int64_t start = 0; start < steps; start += kPanel) {
    const int64_t end = std::min(start + kPanel, steps);
    for (int64_t step = start; step < end; ++step) {
      const at::Tensor panel = corner(a, step, step).slice(2, 0, end - step);
      choose_pivot(panel.select(2, 0).slice(1, 0, pivoting ? panel.size(1) : 1), step, pivots, infos);
      exchange_rows("lu_factor", a, pivots.narrow(1, step, 1), step, false);
      eliminate(panel);
    }
    const at::Tensor lower = a.slice(2, start, end);
    const at::Tensor upper = a.slice(1, start, end).slice(2, end);
    solve_triangular(lower.slice(1, start, end), upper, Triangle::kLower, Diagonal::kOnes);
    subtract_product(corner(a, end, end), lower.slice(1, end), upper);
  }
}

void solve(const at::Tensor& factors, const at::Tensor& all_pivots, const at::Tensor& sides, bool left,
           bool adjoint, const at::Tensor& out) {
  if (out.numel() == 0) return;
  check_factorable("lu_solve", factors);
  const at::Tensor lu = batched_like(adjoint ? factors.conj() : factors, out);
  const at::Tensor pivots = batched_like(all_pivots, out, 1);
  out.copy_(sides);
  const at::Tensor x = as_matrices(left ? out : out.mT());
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

// The iterator's output is the identity permutation, and its input the pivots.
void permute_by_pivots(at::TensorIterator& iter, int64_t steps, int64_t /*rows*/) {
  const at::Tensor order = iter.tensor(0).unsqueeze(-1);
  exchange_rows("lu_unpack", as_matrices(order), batched_like(iter.tensor(1), order, 1).narrow(1, 0, steps),
                0, false);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  namespace native = at::native;
  set_stub(native::lu_factor_stub, factor);
  set_stub(native::unpack_pivots_stub, permute_by_pivots);
  structured<at::meta::structured_linalg_lu_solve>(m, "linalg_lu_solve", solve);
  structured<native::structured_linalg_lu_factor_ex_out, 3>(m, "linalg_lu_factor_ex");
  structured<native::structured_linalg_lu_out, 3>(m, "linalg_lu");
  structured<native::structured_lu_unpack_out, 3>(m, "lu_unpack");
  structured<native::structured__linalg_solve_ex_out, 4>(m, "_linalg_solve_ex");
  structured<native::structured_linalg_inv_ex_out, 2>(m, "linalg_inv_ex");
  structured<native::structured__linalg_det_out, 3>(m, "_linalg_det");
  structured<native::structured__linalg_slogdet_out, 4>(m, "_linalg_slogdet");
}

}  // namespace torch_vk::lu_ops
