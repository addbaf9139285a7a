// The matrix exponential: a Taylor polynomial of a scaled-down matrix, squared repeatedly.
#include <ATen/native/LinearAlgebraUtils.h>

#include "backend/operators/registration.h"
#include "ops/linalg/common/matrices.h"

namespace torch_vk::matrix_exp_ops {
namespace {

using namespace linalg;

// Degree 19 is exact to double precision for norms up to 1, and to single precision beyond 2.
constexpr int64_t kGroups = 5;
constexpr int64_t kTermsInGroup = 4;

struct Shrunk {
  at::Tensor matrices;  // NaN where the norm is not finite
  at::Tensor halvings;
};

Shrunk shrink(const at::Tensor& given) {
  Shrunk shrunk{new_matrices(given, given.size(1), given.size(1)), new_vectors(given, 1, c10::kInt)};
  Cells cells("matrix_exp", shrunk.matrices);
  const Array a = cells.reads(given);
  const Array norms = cells.reads(largest_parts(given.abs().sum(1)));
  const Array scaled = cells.writes(shrunk.matrices);
  const Array halvings = cells.writes(shrunk.halvings);
  cells.run([&](Value batch, Value row, Value column) {
    const Value norm = norms.load({batch, 0});
    const Value count = maximum(binary_exponent(norm) - literal(norm.type() == c10::kFloat ? 1 : 0), 0);
    scaled.store({batch, row, column},
                 select(isfinite(norm), times_power_of_two(a.load({batch, row, column}), -count), kNaN));
    when(row == 0 && column == 0, [&] { halvings.store({batch, 0}, count); });
  });
  return shrunk;
}

// Paterson and Stockmeyer's scheme: Horner's rule in a^4, over polynomials of degree 3.
at::Tensor taylor(const at::Tensor& a) {
  std::vector<at::Tensor> powers{at::empty_like(a), a};
  set_identity(powers[0]);
  while (powers.size() <= kTermsInGroup) powers.push_back(product(powers.back(), a));
  std::vector<double> factorials{1};
  for (int k = 1; k < kGroups * kTermsInGroup; ++k) factorials.push_back(factorials.back() * k);

  at::Tensor sum = at::zeros_like(a);
  for (int64_t degree = kGroups * kTermsInGroup - 1; degree >= 0; --degree) {
    sum.add_(powers[degree % kTermsInGroup], 1 / factorials[degree]);
    if (degree > 0 && degree % kTermsInGroup == 0) sum = product(sum, powers.back());
  }
  return sum;
}

at::Tensor matrix_exp(const at::Tensor& self) {
  at::native::squareCheckInputs(self, "linalg.matrix_exp");
  at::native::checkFloatingOrComplex(self, "linalg.matrix_exp");
  if (self.numel() == 0) return self.clone();
  if (self.size(-1) == 1) return self.exp();
  const Shrunk shrunk = shrink(batched_like(self, self).to(compute_type(self.scalar_type())));
  at::Tensor power = taylor(shrunk.matrices);
  // The number of launches depends on the norms, so this waits for them.
  const int most = shrunk.halvings.max().item<int>();
  for (int done = 0; done < most; ++done) {
    power = at::where(shrunk.halvings.gt(done).unsqueeze(2), product(power, power), power);
  }
  return at::empty(self.sizes(), self.options()).copy_(power.view(self.sizes()));
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) { m.impl("linalg_matrix_exp", matrix_exp); }

}  // namespace torch_vk::matrix_exp_ops
