// torch.linalg.lstsq with all the CPU's drivers: "gels" by QR, and those that find the rank by the SVD.
#include <ATen/native/LinearAlgebraUtils.h>
#include <ATen/native/Resize.h>

#include "backend/operators/registration.h"
#include "ops/linalg/common/householder.h"
#include "ops/linalg/common/triangular.h"

namespace torch_vk::least_squares_ops {
namespace {

using namespace linalg;

constexpr const char* kName = "torch.linalg.lstsq";

struct Fit {
  at::Tensor solution;
  at::Tensor rank;
  at::Tensor singular_values;
};

Fit fit_by_qr(const at::Tensor& a, const at::Tensor& b, bool is_matrix) {
  const bool tall = a.size(1) >= a.size(2);
  const at::Tensor packed = at::native::cloneBatchedColumnMajor(tall ? a : a.mH());
  const at::Tensor taus = factor_qr(packed);
  const at::Tensor r = packed.slice(1, 0, taus.size(1));
  // LAPACK takes zero to solve a zero matrix.
  const at::Tensor is_zero = largest_parts(packed.flatten(1)).eq(0);
  at::_linalg_check_errors(first_zero_on_diagonal(r).masked_fill_(is_zero.squeeze(1), 0), kName, is_matrix);

  const at::Tensor x = new_matrices(b, packed.size(1), b.size(2)).zero_();
  const at::Tensor top = x.slice(1, 0, r.size(1));
  x.slice(1, 0, b.size(1)).copy_(b);
  if (tall) multiply_by_q(packed, taus, x, true);
  solve_triangular(tall ? r : r.mH(), top, tall ? Triangle::kUpper : Triangle::kLower);
  if (!tall) multiply_by_q(packed, taus, x);
  return {x.slice(1, 0, a.size(2)).masked_fill_(is_zero.unsqueeze(1), 0), {}, {}};
}

Fit fit_by_svd(const at::Tensor& a, const at::Tensor& b, double rcond) {
  const auto [u, values, vh] = at::linalg_svd(a, /*full_matrices=*/false);
  const at::Tensor dropped = values.le(values.slice(1, 0, 1) * rcond);
  const at::Tensor amounts =
      product(u.mH(), b).div_(values.unsqueeze(2)).masked_fill_(dropped.unsqueeze(2), 0);
  return {product(vh.mH(), amounts), dropped.logical_not().sum(1), values};
}

at::Tensor squared_residuals(const at::Tensor& a, const at::Tensor& b, const at::Tensor& x) {
  const at::Tensor rest = b.clone();
  subtract_product(rest, a, x);
  return at::real(rest * rest.conj()).sum(1);
}

std::string checked_driver(std::optional<std::string_view> given) {
  std::string driver(given.value_or("gelsy"));
  std::ranges::transform(driver, driver.begin(), [](unsigned char letter) { return std::tolower(letter); });
  TORCH_CHECK(driver == "gels" || driver == "gelsy" || driver == "gelsd" || driver == "gelss", kName,
              ": parameter `driver` should be one of (gels, gelsy, gelsd, gelss)");
  return driver;
}

// Whether `other` holds vectors.
bool check_system(const at::Tensor& input, const at::Tensor& other) {
  TORCH_CHECK(input.dim() >= 2, kName, ": input must have at least 2 dimensions.");
  TORCH_CHECK(other.dim() >= 1, kName, ": other must have at least 1 dimension.");
  TORCH_CHECK(input.dtype() == other.dtype(), kName,
              ": Expected input and other to have the same dtype, but got ", input.scalar_type(), " and ",
              other.scalar_type());
  TORCH_CHECK(input.dim() == other.dim() || input.dim() == other.dim() + 1, kName,
              ": input.dim() must be greater or equal to other.dim() and (input.dim() - other.dim()) <= 1");
  const bool vectors = at::native::linalg_solve_is_vector_rhs(input, other);
  TORCH_CHECK(input.size(-2) == other.size(vectors ? -1 : -2), kName,
              ": input.size(-2) should match other.size(", vectors ? -1 : -2, ")");
  at::native::checkSameDevice(kName, other, input, "other");
  check_factorable(kName, input);
  return vectors;
}

std::tuple<at::Tensor&, at::Tensor&, at::Tensor&, at::Tensor&> lstsq(
    const at::Tensor& input, const at::Tensor& other, std::optional<double> rcond,
    std::optional<std::string_view> given_driver, at::Tensor& solution, at::Tensor& residuals,
    at::Tensor& rank, at::Tensor& singular_values) {
  const bool vectors = check_system(input, other);
  const std::string driver = checked_driver(given_driver);
  const auto [sides, matrices] =
      at::native::_linalg_broadcast_batch_dims(vectors ? other.unsqueeze(-1) : other, input, nullptr);
  const at::Tensor a = batched_like(matrices, matrices);
  const at::Tensor b = batched_like(sides, sides);
  const double epsilon = at::native::_get_epsilon(c10::toRealValueType(a.scalar_type()));
  const double cutoff = rcond.value_or(epsilon * static_cast<double>(std::max(a.size(1), a.size(2))));
  const Fit fit = driver == "gels" ? fit_by_qr(a, b, input.dim() == 2)
                                   : fit_by_svd(a, b, cutoff < 0 ? epsilon / 2 : cutoff);

  const auto deliver = [&](const char* name, at::Tensor& out, const at::Tensor& result) {
    at::native::checkSameDevice(kName, out, input, name);
    at::native::checkLinalgCompatibleDtype(kName, out, result, name);
    c10::DimVector sizes(matrices.sizes().slice(0, matrices.dim() - 2));
    sizes.append(result.sizes().begin() + 1, result.sizes().end());
    at::native::resize_output(out, sizes);
    out.copy_(result.reshape(sizes));
  };
  // Whether there are residuals decides their shape, so this waits for the ranks.
  if (a.size(1) > a.size(2) && driver != "gelsy" &&
      (driver == "gels" || fit.rank.eq(a.size(2)).all().item<bool>())) {
    deliver("residuals", residuals, squared_residuals(a, b, fit.solution));
  }
  deliver("solution", solution, vectors ? fit.solution.squeeze(2) : fit.solution);
  if (driver != "gels") deliver("rank", rank, fit.rank);
  if (driver == "gelsd" || driver == "gelss")
    deliver("singular_values", singular_values, fit.singular_values);
  return {solution, residuals, rank, singular_values};
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) { m.impl("linalg_lstsq.out", lstsq); }

}  // namespace torch_vk::least_squares_ops
