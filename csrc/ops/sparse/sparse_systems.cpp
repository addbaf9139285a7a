// Systems of equations with a compressed matrix.
#include <ATen/native/Resize.h>

#include "backend/operators/registration.h"
#include "ops/sparse/products.h"

namespace torch_vk::sparse {
namespace {

// The rows that are solved at once, as a dense triangle.
constexpr int64_t kPanelRows = 256;

// Some of a coalesced matrix's entries, by panel.
class Panels {
 public:
  Panels(const Tensor& matrix, const Tensor& chosen) {
    const Tensor places = chosen.nonzero().squeeze(1);
    indices_ = matrix._indices().index_select(1, places);
    values_ = matrix._values().index_select(0, places);
    const Tensor firsts = at::arange(0, matrix.size(0) + kPanelRows, kPanelRows, places.options());
    starts_ = at::searchsorted(indices_[0], firsts).cpu();
    indices_[0].remainder_(kPanelRows);
  }

  Tensor rows_within(int64_t panel) const { return part(indices_[0], panel); }
  Tensor columns(int64_t panel) const { return part(indices_[1], panel); }
  Tensor values(int64_t panel) const { return part(values_, panel); }

 private:
  Tensor part(const Tensor& each, int64_t panel) const {
    const auto starts = starts_.accessor<int64_t, 1>();
    return each.slice(0, starts[panel], starts[panel + 1]);
  }

  Tensor indices_, values_, starts_;
};

// Each panel subtracts what the solved ones contribute, and then solves its block of the diagonal.
Tensor solve_triangle(const Tensor& matrix, const Tensor& sides, bool upper, bool unit_diagonal) {
  const Tensor panels = matrix._indices().floor_divide(kPanelRows);
  const Panels near(matrix, panels[0] == panels[1]);
  const Panels far(matrix, upper ? panels[1] > panels[0] : panels[1] < panels[0]);
  Tensor x = sides.clone(c10::MemoryFormat::Contiguous);
  const int64_t count = ceil_div(x.size(0), kPanelRows);
  for (int64_t step = 0; step < count; ++step) {
    const int64_t panel = upper ? count - 1 - step : step;
    const Tensor part = x.slice(0, panel * kPanelRows, (panel + 1) * kPanelRows);
    const Tensor known = at::zeros_like(part);
    fold_rows("triangular_solve", far.rows_within(panel), far.values(panel), x, far.columns(panel), plus,
              known);
    const Tensor block = x.new_zeros({part.size(0), part.size(0)});
    block.index_put_({near.rows_within(panel), near.columns(panel) - panel * kPanelRows}, near.values(panel));
    part.copy_(at::linalg_solve_triangular(block, part - known, upper, /*left=*/true, unit_diagonal));
  }
  return x;
}

// As on the CPU, the second output stays as it is.
std::tuple<Tensor&, Tensor&> triangular_solve_out(const Tensor& sides, const Tensor& matrix, bool upper,
                                                  bool transpose, bool unit_diagonal, Tensor& out,
                                                  Tensor& coefficients) {
  TORCH_CHECK(sides.layout() == c10::kStrided && out.layout() == c10::kStrided,
              "triangular_solve: the right-hand sides and the solution must be dense");
  check_dtype("triangular_solve", matrix.scalar_type(), kInexact);
  TORCH_CHECK(matrix.dim() == 2 && matrix.size(0) == matrix.size(1),
              "triangular_solve: A must be one square matrix, but got ", matrix.sizes());
  check_factors(matrix, sides, 2);
  const Tensor entries = transpose ? matrix.to_sparse().t() : matrix.to_sparse();
  const Tensor x = matrix._nnz() == 0
                       ? at::full_like(sides, kNaN)
                       : solve_triangle(entries.coalesce(), sides, upper != transpose, unit_diagonal);
  at::native::resize_output(out, x.sizes());
  return {out.copy_(x), coefficients};
}

std::tuple<Tensor, Tensor> triangular_solve(const Tensor& sides, const Tensor& matrix, bool upper,
                                            bool transpose, bool unit_diagonal) {
  Tensor out = at::empty({0}, sides.options());
  Tensor coefficients = at::empty({0}, sides.options());
  return triangular_solve_out(sides, matrix, upper, transpose, unit_diagonal, out, coefficients);
}

Tensor solve_by_dense_lu(const Tensor& matrix, const Tensor& sides, bool left) {
  TORCH_CHECK(sides.layout() == c10::kStrided, "spsolve: the right-hand sides must be dense");
  return at::linalg_solve(matrix.to_dense(), sides, left);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, SparseCsrPrivateUse1, m) {
  m.impl("triangular_solve", triangular_solve);
  m.impl("triangular_solve.X", triangular_solve_out);
  m.impl("_spsolve", solve_by_dense_lu);
}

}  // namespace torch_vk::sparse
