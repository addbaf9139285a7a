#include "ops/linalg/triangular.h"

#include <ATen/native/BatchLinearAlgebra.h>
#include <ATen/native/LinearAlgebraUtils.h>

#include "backend/registration.h"

namespace torch_vk::linalg {
namespace {

constexpr int64_t kLargestSubstitution = 16;

// One thread for each right-hand side.
void substitute(const at::Tensor& matrix, const at::Tensor& sides, Triangle triangle, Diagonal diagonal) {
  Cells cells("solve_triangular", sides.device(), sides.size(0), sides.size(2));
  const Array a = cells.reads(matrix);
  const Array x = cells.writes(sides);
  const Value backwards = cells.scalar(triangle == Triangle::kUpper, c10::kBool);
  const Value divides = cells.scalar(diagonal == Diagonal::kStored, c10::kBool);
  cells.run(
      [&](Value batch, Value side) {
        const auto row_at = [&](Value step) { return select(backwards, a.size(1) - 1 - step, step); };
        loop(0, a.size(1), [&](Value step) {
          const Value row = row_at(step);
          Variable rest(x.load({batch, row, side}));
          loop(0, step, [&](Value earlier) {
            const Value k = row_at(earlier);
            rest = multiply_add(-a.load({batch, row, k}), x.load({batch, k, side}), rest);
          });
          when(divides, [&] { rest = rest / a.load({batch, row, row}); });
          x.store({batch, row, side}, rest);
        });
      },
      matrix.size(1) * matrix.size(1) / 2);
}

}  // namespace

void solve_triangular(const at::Tensor& a, const at::Tensor& b, Triangle triangle, Diagonal diagonal) {
  if (b.numel() == 0) return;
  const int64_t n = a.size(1);
  if (n <= kLargestSubstitution) {
    substitute(a, b, triangle, diagonal);
    return;
  }
  const int64_t cut = ceil_div(n, 2 * kLargestSubstitution) * kLargestSubstitution;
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
using at::native::TransposeType;

// The stub's callers account for lazy conjugation and negation themselves.
at::Tensor as_stored(const at::Tensor& tensor) {
  at::Tensor view = tensor.alias();
  view._set_conj(false);
  view._set_neg(false);
  return view;
}

void solve_in_place(const at::Tensor& matrix, const at::Tensor& sides, bool left, bool upper,
                    TransposeType transpose, bool unitriangular) {
  check_factorable("triangular_solve", matrix);
  TORCH_CHECK(matrix.dtype() == sides.dtype(),
              "triangular_solve: expected A and B to have the same dtype, but got ", matrix.scalar_type(),
              " and ", sides.scalar_type());
  at::Tensor a = batched_like(as_stored(matrix), sides);
  const at::Tensor b = as_matrices(as_stored(sides));
  if (transpose == TransposeType::ConjTranspose) a = a.conj();
  const bool transposed = (transpose != TransposeType::NoTranspose) == left;
  solve_triangular(transposed ? a.mT() : a, left ? b : b.mT(),
                   upper != transposed ? Triangle::kUpper : Triangle::kLower,
                   unitriangular ? Diagonal::kOnes : Diagonal::kStored);
}

// PyTorch's kernel picks the stub by A's device alone.
at::Tensor& solve_out(const at::Tensor& a, const at::Tensor& b, bool upper, bool left, bool unitriangular,
                      at::Tensor& out) {
  at::native::checkSameDevice("linalg.solve_triangular", b, a, "B");
  at::native::checkSameDevice("linalg.solve_triangular", out, a);
  return at::native::linalg_solve_triangular_out(a, b, upper, left, unitriangular, out);
}

at::Tensor solve(const at::Tensor& a, const at::Tensor& b, bool upper, bool left, bool unitriangular) {
  at::Tensor out = at::empty({0}, a.options());
  return solve_out(a, b, upper, left, unitriangular, out);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  set_stub(at::native::triangular_solve_stub, solve_in_place);
  structured<at::native::structured_triangular_solve_out, 2>(m, "triangular_solve");
  m.impl("linalg_solve_triangular", solve);
  m.impl("linalg_solve_triangular.out", solve_out);
}

}  // namespace torch_vk::triangular_ops
