#include "ops/linalg/common/triangular.h"

#include <ATen/native/LinearAlgebraUtils.h>

#include "backend/operators/registration.h"
#include "tune/heuristics.h"

namespace torch_vk::linalg {
namespace {

void substitute_each_side(const at::Tensor& matrix, const at::Tensor& sides, Triangle triangle,
                          Diagonal diagonal) {
  Cells cells("solve_triangular", sides.device(), sides.size(0), sides.size(2));
  const Array a = cells.reads(matrix);
  const Array x = cells.writes(sides);
  const Value upper = cells.scalar(triangle == Triangle::kUpper, c10::kBool);
  const Value divides = cells.scalar(diagonal == Diagonal::kStored, c10::kBool);
  cells.run([&](Value batch, Value side) { substitute(a, x, batch, side, upper, divides); },
            matrix.size(1) * matrix.size(1) / 2);
}

}  // namespace

void substitute(const Array& a, const Array& x, Value batch, Value side, Value upper, Value divides) {
  const auto row_at = [&](Value step) { return select(upper, a.size(1) - 1 - step, step); };
  loop(0, a.size(1), [&](Value step) {
    const Value row = row_at(step);
    Variable sum(convert(0, x.pointer().dtype()));
    loop(0, step, [&](Value earlier) {
      const Value k = row_at(earlier);
      sum = multiply_add(a.load({batch, row, k}), x.load({batch, k, side}), sum);
    });
    Variable rest(x.load({batch, row, side}) - sum);
    when(divides, [&] { rest = rest / a.load({batch, row, row}); });
    x.store({batch, row, side}, rest);
  });
}

void solve_triangular(const at::Tensor& a, const at::Tensor& b, Triangle triangle, Diagonal diagonal) {
  if (b.numel() == 0) return;
  const int64_t n = a.size(1);
  if (n <= tune::kLargestSubstitution) {
    substitute_each_side(a, b, triangle, diagonal);
    return;
  }
  const int64_t cut = ceil_div(n, 2 * tune::kLargestSubstitution) * tune::kLargestSubstitution;
  const auto part = [&](const at::Tensor& whole, int64_t dim, bool solved_first) {
    return solved_first == (triangle == Triangle::kLower) ? whole.slice(dim, 0, cut) : whole.slice(dim, cut);
  };
  solve_triangular(part(part(a, 1, true), 2, true), part(b, 1, true), triangle, diagonal);
  subtract_product(part(b, 1, false), part(part(a, 1, false), 2, true), part(b, 1, true));
  solve_triangular(part(part(a, 1, false), 2, false), part(b, 1, false), triangle, diagonal);
}

at::Tensor first_zero_on_diagonal(const at::Tensor& a) {
  const at::Tensor places = new_vectors(a, 1, c10::kInt);
  Cells cells("linalg", places);
  const Array diagonal = cells.reads(a.diagonal(0, 1, 2));
  const Array place = cells.writes(places);
  cells.run(
      [&](Value batch, Value only) {
        Variable first(only);
        loop(0, diagonal.size(1),
             [&](Value i) { first = select(first == 0 && diagonal.load({batch, i}) == 0, i + 1, first); });
        place.store({batch, only}, first);
      },
      a.size(2));
  return places.squeeze(1);
}

}  // namespace torch_vk::linalg

namespace torch_vk::triangular_ops {
namespace {

using namespace linalg;

void solve_in_place(const at::Tensor& a, const at::Tensor& sides, bool upper, bool transpose,
                    bool unitriangular) {
  solve_triangular(batched_like(transpose ? a.mT() : a, sides), as_matrices(sides),
                   upper != transpose ? Triangle::kUpper : Triangle::kLower,
                   unitriangular ? Diagonal::kOnes : Diagonal::kStored);
}

void triangular_solve(const at::Tensor& b, const at::Tensor& a, bool upper, bool transpose,
                      bool unitriangular, const at::Tensor& x, const at::Tensor& copy_of_a) {
  check_factorable("triangular_solve", a);
  const at::Tensor solution = at::native::cloneBatchedColumnMajor(b.expand_as(x));
  solve_in_place(a, solution, upper, transpose, unitriangular);
  copy_of_a.copy_(a);
  x.copy_(solution);
}

at::Tensor solve(const at::Tensor& a, const at::Tensor& b, bool upper, bool left, bool unitriangular) {
  const char* const name = "linalg.solve_triangular";
  at::native::checkInputsSolver(a, b, left, name);
  at::native::checkSameDevice(name, b, a, "B");
  check_factorable(name, a);
  const at::Tensor sides = std::get<0>(at::native::_linalg_broadcast_batch_dims(b, a, nullptr));
  at::Tensor x = at::empty(sides.mT().sizes(), a.options()).transpose_(-2, -1).copy_(sides);
  solve_in_place(a, left ? x : x.mT(), upper, !left, unitriangular);
  return x;
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  structured<at::meta::structured_triangular_solve, 2>(m, "triangular_solve", triangular_solve);
  unstructured(m, "linalg_solve_triangular", solve);
}

}  // namespace torch_vk::triangular_ops
