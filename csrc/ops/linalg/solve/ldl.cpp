// The LDL factorisation, with Bunch and Kaufman's pivots and in LAPACK's format, and its solves.
#include "backend/operators/registration.h"
#include "ops/linalg/common/matrices.h"
#include "ops/linalg/common/triangular.h"
#include "ops/linalg/solve/lu_panel.h"

namespace torch_vk::ldl_ops {
namespace {

using namespace linalg;
using at::Tensor;

constexpr double kGrowthBound = 0.6403882032022076;  // (1 + sqrt(17)) / 8

Value mirrored(Value x, bool hermitian) { return hermitian ? conj(x) : x; }

// Solves [a, mirrored(b); b, c] * result = x, where b is the large element.
Values solve_block(Value a, Value b, Value c, bool hermitian, const Values& x) {
  const Value first = a / mirrored(b, hermitian);
  const Value second = c / b;
  const Values scaled{x[0] / mirrored(b, hermitian), x[1] / b};
  const Value determinant = first * second - 1;
  return {(second * scaled[0] - scaled[1]) / determinant, (first * scaled[1] - scaled[0]) / determinant};
}

// The part that is still to be factored is kept whole, with both its triangles.
struct Factoring {
  Tensor matrices, pivots, infos;
  Tensor sides;    // of the block of D at each column. 0 for its second column, and for a column of zeros.
  Tensor columns;  // the current block's, before they are divided
  bool hermitian;

  void choose_pivot(int64_t column) const;
  void divide_columns(int64_t column) const;
  void update_rest(int64_t column) const;
};

void Factoring::choose_pivot(int64_t column) const {
  Cells cells("ldl_pivot", matrices.device(), 1, matrices.size(0));
  const Array a = cells.writes(matrices);
  const Array pivot = cells.writes(pivots);
  const Array info = cells.writes(infos);
  const Array side = cells.writes(sides);
  const Value k = cells.index(column);
  cells.run(
      [&](Value /*only*/, Value batch) {
        const auto size_at = [&](Value i, Value j) { return sum_of_parts(a.load({batch, i, j})); };
        // The first of the largest elements off the diagonal in a column, and its row.
        const auto largest_in = [&](Value j) {
          Variables best({convert(0, size_at(k, k).type()), k});
          loop(k, a.size(1), [&](Value i) {
            const Value size = size_at(i, j);
            when(i != j && size > Values(best)[0], [&] { best = {size, i}; });
          });
          return Values(best);
        };
        when(k == 0 || side.load({batch, maximum(k - 1, 0)}) != 2, [&] {
          const Value diagonal = size_at(k, k);
          const Values below = largest_in(k);
          const Value rival = largest_in(below[1])[0];
          const Value is_singular = maximum(diagonal, below[0]) == 0 || isnan(diagonal);
          const Value stays = is_singular || diagonal >= kGrowthBound * below[0] ||
                              diagonal >= kGrowthBound * below[0] * (below[0] / rival);
          const Value is_pair = !stays && size_at(below[1], below[1]) < kGrowthBound * rival;
          const Value last = k + is_pair;
          const Value chosen = select(stays, k, below[1]);
          loop(k, a.size(1), [&](Value i) { swap_elements(a, {batch, last, i}, {batch, chosen, i}); });
          loop(k, a.size(1), [&](Value i) { swap_elements(a, {batch, i, last}, {batch, i, chosen}); });
          loop(k, last + 1,
               [&](Value i) { pivot.store({batch, i}, select(is_pair, -chosen - 1, chosen + 1)); });
          side.store({batch, k}, select(is_singular, 0, 1 + last - k));
          when(is_singular && info.load(batch) == 0, [&] { info.store(batch, k + 1); });
        });
      },
      matrices.size(1) - column);
}

void Factoring::divide_columns(int64_t column) const {
  Cells cells("ldl_columns", matrices.device(), matrices.size(0), matrices.size(1) - column);
  const Array a = cells.writes(corner(matrices, column, column));
  const Array kept = cells.writes(columns);
  const Array side = cells.reads(sides.select(1, column));
  cells.specialize(hermitian);
  cells.run([&](Value batch, Value row) {
    const auto at = [&](Value i, Value j) { return a.load({batch, i, j}); };
    const auto replace = [&](Value j, Value x) {
      kept.store({batch, row, j}, at(row, j));
      a.store({batch, row, j}, x);
    };
    when(side.load(batch) == 1 && row >= 1, [&] { replace(0, at(row, 0) / at(0, 0)); });
    when(side.load(batch) == 2 && row >= 2, [&] {
      const Values x =
          solve_block(at(0, 0), mirrored(at(1, 0), hermitian), at(1, 1), hermitian, {at(row, 0), at(row, 1)});
      replace(0, x[0]);
      replace(1, x[1]);
    });
  });
}

void Factoring::update_rest(int64_t column) const {
  const Tensor rest = corner(matrices, column, column);
  Cells cells("ldl_update", rest);
  const Array a = cells.writes(rest);
  const Array kept = cells.reads(columns);
  const Array side = cells.reads(sides.select(1, column));
  cells.specialize(hermitian);
  cells.run([&](Value batch, Value i, Value j) {
    when(side.load(batch) > 0 && j >= side.load(batch) && i >= j, [&] {
      Variable x(a.load({batch, i, j}));
      loop(0, side.load(batch),
           [&](Value k) { x = x - a.load({batch, i, k}) * mirrored(kept.load({batch, j, k}), hermitian); });
      if (hermitian) x = select(i == j, real(x), x);
      a.store({batch, j, i}, mirrored(x, hermitian));
      a.store({batch, i, j}, x);
    });
  });
}

void factor(const Tensor& self, bool hermitian, bool raises, const Tensor& factors, const Tensor& pivots,
            const Tensor& infos) {
  infos.zero_();
  if (self.numel() == 0) return;
  check_factorable("ldl_factor", self);
  hermitian &= self.is_complex();
  factors.copy_(self.tril() + (hermitian ? self.tril(-1).mH() : self.tril(-1).mT()));
  if (hermitian) at::imag(factors.diagonal(0, -2, -1)).zero_();
  const Tensor a = as_matrices(factors);
  const int64_t n = a.size(1);
  const Factoring it{a,
                     as_vectors(pivots),
                     infos.view(-1),
                     new_vectors(a, n, c10::kInt).zero_(),
                     new_matrices(a, n, 2),
                     hermitian};
  for (int64_t column = 0; column < n; ++column) {
    it.choose_pivot(column);
    it.divide_columns(column);
    it.update_rest(column);
  }
  factors.tril_();
  if (raises) at::_linalg_check_errors(infos, "torch.linalg.ldl_factor_ex", self.dim() == 2);
}

// The exchanges as LU's, and the side of the block that starts at each column.
std::pair<Tensor, Tensor> read_pivots(const Tensor& pivots) {
  const Tensor exchanges = at::empty_like(pivots, c10::kInt);
  const Tensor sides = at::empty_like(exchanges);
  Cells cells("ldl_solve", pivots.device(), 1, pivots.size(0));
  const Array given = cells.reads(pivots);
  const Array exchange = cells.writes(exchanges);
  const Array side = cells.writes(sides);
  cells.run(
      [&](Value /*only*/, Value batch) {
        Variable own_side(1);
        loop(0, given.size(1), [&](Value i) {
          const Value pivot = given.load({batch, i});
          own_side = select(own_side == 2, 0, select(pivot < 0 && i + 1 < given.size(1), 2, 1));
          side.store({batch, i}, own_side);
          exchange.store({batch, i},
                         select(own_side == 2, i, check_index(abs(pivot) - 1, given.size(1)).index) + 1);
        });
      },
      pivots.size(1));
  return {exchanges, sides};
}

// A plain triangle: each column gets the exchanges that came after it, and loses its part of D.
Tensor plain_triangle(const Tensor& factors, const Tensor& exchanges, const Tensor& sides) {
  Tensor triangle = factors.clone(c10::MemoryFormat::Contiguous);
  Cells cells("ldl_solve", exchanges);
  const Array a = cells.writes(triangle);
  const Array exchange = cells.reads(exchanges);
  const Array side = cells.reads(sides);
  cells.run(
      [&](Value batch, Value column) {
        const Value starts_pair = side.load({batch, column}) == 2;
        when(starts_pair, [&] { a.store({batch, column + 1, column}, 0); });
        loop(column + 1 + starts_pair, a.size(1), [&](Value row) {
          swap_elements(a, {batch, row, column}, {batch, exchange.load({batch, row}) - 1, column});
        });
      },
      factors.size(1));
  return triangle;
}

void solve_blocks(const Tensor& factors, const Tensor& sides, bool hermitian, const Tensor& target) {
  Cells cells("ldl_solve", target);
  const Array d = cells.reads(factors);
  const Array side = cells.reads(sides);
  const Array x = cells.writes(target);
  cells.specialize(hermitian);
  cells.run([&](Value batch, Value i, Value j) {
    const auto diagonal = [&](Value k) {
      return hermitian ? real(d.load({batch, k, k})) : d.load({batch, k, k});
    };
    when(side.load({batch, i}) == 1, [&] { x.store({batch, i, j}, x.load({batch, i, j}) / diagonal(i)); });
    when(side.load({batch, i}) == 2, [&] {
      const Values solved = solve_block(diagonal(i), d.load({batch, i + 1, i}), diagonal(i + 1), hermitian,
                                        {x.load({batch, i, j}), x.load({batch, i + 1, j})});
      x.store({batch, i, j}, solved[0]);
      x.store({batch, i + 1, j}, solved[1]);
    });
  });
}

void solve(const Tensor& all_factors, const Tensor& pivots, const Tensor& given, bool hermitian,
           const Tensor& out) {
  if (out.numel() == 0) return;
  check_factorable("ldl_solve", all_factors);
  const Tensor factors = batched_like(all_factors, out);
  const auto [exchanges, sides] = read_pivots(batched_like(pivots, out, 1));
  const Tensor triangle = plain_triangle(factors, exchanges, sides);
  const Tensor x = as_matrices(out.copy_(given));
  exchange_rows("ldl_solve", x, exchanges, 0, false);
  solve_triangular(triangle, x, Triangle::kLower, Diagonal::kOnes);
  solve_blocks(factors, sides, hermitian, x);
  solve_triangular(hermitian ? triangle.mH() : triangle.mT(), x, Triangle::kUpper, Diagonal::kOnes);
  exchange_rows("ldl_solve", x, exchanges, 0, true);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  structured<at::meta::structured_linalg_ldl_factor_ex, 3>(m, "linalg_ldl_factor_ex", factor);
  structured<at::meta::structured_linalg_ldl_solve>(m, "linalg_ldl_solve", solve);
}

}  // namespace torch_vk::ldl_ops
