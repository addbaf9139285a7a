// The eigenvalues and eigenvectors of general matrices.
#include <ATen/native/CPUFallback.h>
#include <ATen/native/LinearAlgebraUtils.h>

#include "backend/operators/fallback.h"
#include "backend/operators/registration.h"
#include "ops/linalg/spectral/schur.h"

namespace torch_vk::eig_ops {
namespace {

using namespace linalg;
using at::Tensor;

// An eigenvector of the triangle, by substitution. It is scaled down as it grows, which a defective matrix
// makes it do fast.
void solve_triangle(const Array& triangle, const Array& x, Value batch, Value number, Value column) {
  const Value eigenvalue = triangle.load({batch, number, number});
  const Value size = largest_part(eigenvalue);
  const Value least = maximum(epsilon_of(size) * size, negligible_beside_one(size));
  x.store({batch, number, column}, 1);
  loop(0, number, [&](Value step) {
    const Value row = number - 1 - step;
    Variable sum(convert(0, eigenvalue.type()));
    loop(row + 1, number + 1,
         [&](Value i) { sum += triangle.load({batch, row, i}) * x.load({batch, i, column}); });
    const Value gap = eigenvalue - triangle.load({batch, row, row});
    const Value element = sum / select(largest_part(gap) < least, least, gap);
    x.store({batch, row, column}, element);
    const Value excess = binary_exponent(largest_part(element));
    when(excess > 0, [&] {
      loop(row, number + 1, [&](Value i) {
        x.store({batch, i, column}, times_power_of_two(x.load({batch, i, column}), -excess));
      });
    });
  });
}

// As on the CPU, each has length 1, and its largest element is real.
void find_vectors(const Schur& schur, bool was_real, const Tensor& out) {
  const int64_t n = out.size(1);
  Cells cells("eig_vectors", out.device(), out.size(0), n);
  const Array triangle = cells.reads(schur.triangle);
  const Array basis = cells.reads(schur.basis);
  const Array x = cells.writes(at::empty_like(out));
  const Array y = cells.writes(out);
  const Value is_real = cells.scalar(was_real, c10::kBool);
  cells.run(
      [&](Value batch, Value column) {
        const Value imaginary = imag(triangle.load({batch, column, column}));
        const Value mirrors = is_real && imaginary < 0;
        const Value number = select(mirrors, column - 1, column);
        solve_triangle(triangle, x, batch, number, column);
        Variable peak(cast(0, y.pointer().dtype()));
        Variable peak_row(convert(0, column.type()));
        loop(0, y.size(1), [&](Value row) {
          Variable sum(cast(0, y.pointer().dtype()));
          loop(0, number + 1,
               [&](Value i) { sum += basis.load({batch, row, i}) * x.load({batch, i, column}); });
          sum = select(is_real && imaginary == 0, real(sum), select(mirrors, conj(sum), sum));
          y.store({batch, row, column}, sum);
          when(abs(sum) > abs(peak), [&] {
            peak = sum;
            peak_row = row;
          });
        });
        Variable squares(real(cast(0, y.pointer().dtype())));
        loop(0, y.size(1), [&](Value row) {
          const Value element = select(row == peak_row, 1, y.load({batch, row, column}) / peak);
          y.store({batch, row, column}, element);
          squares += squared_magnitude(element);
        });
        loop(0, y.size(1),
             [&](Value row) { y.store({batch, row, column}, y.load({batch, row, column}) / sqrt(squares)); });
      },
      n * n / 2);
}

std::tuple<Tensor, Tensor> decompose(const Tensor& self, bool with_vectors) {
  at::native::squareCheckInputs(self, "linalg.eig");
  check_factorable("linalg.eig", self);
  const at::TensorOptions options = self.options().dtype(c10::toComplexType(self.scalar_type()));
  Tensor values = at::empty(self.sizes().slice(0, self.dim() - 1), options);
  Tensor vectors = with_vectors ? at::empty(self.sizes(), options).mT() : Tensor();
  if (self.numel() == 0) return {values, vectors};
  TORCH_CHECK(self.isfinite().all().item<bool>(),
              "torch.linalg.eig: input tensor should not contain infs or NaNs.");
  const Schur schur = schur_form(batched_like(self, self));
  Cells cells("eig_values", as_vectors(values));
  const Array triangle = cells.reads(schur.triangle);
  const Array exponents = cells.reads(schur.exponents);
  const Array y = cells.writes(as_vectors(values));
  cells.run([&](Value batch, Value i) {
    y.store({batch, i}, times_power_of_two(triangle.load({batch, i, i}), exponents.load(batch)));
  });
  if (with_vectors) find_vectors(schur, !self.is_complex(), as_matrices(vectors));
  return {values, vectors};
}

// Its sweeps are serial, so the CPU is far quicker.
bool is_large(const Tensor& self) { return self.dim() >= 2 && self.size(-1) > tune::kLargestGeneralSpectrum; }

std::tuple<Tensor, Tensor> eig(const Tensor& self) {
  return is_large(self) ? at::native::call_fallback_fn<&run_on_cpu, at::_ops::linalg_eig>::call(self)
                        : decompose(self, true);
}

Tensor eigvals(const Tensor& self) {
  return is_large(self) ? at::native::call_fallback_fn<&run_on_cpu, at::_ops::_linalg_eigvals>::call(self)
                        : std::get<0>(decompose(self, false));
}

// Unlike most outputs, these may have any complex dtype.
Tensor& copy_out(const char* name, const Tensor& result, Tensor& out) {
  at::native::checkLinalgCompatibleDtype("torch.linalg.eig", out.scalar_type(), result.scalar_type(), name);
  prepare_out(out, result.sizes(), result.options().dtype(out.dtype()));
  return out.copy_(result);
}

std::tuple<Tensor&, Tensor&> eig_out(const Tensor& self, Tensor& values, Tensor& vectors) {
  const auto results = eig(self);
  return {copy_out("eigenvalues", std::get<0>(results), values),
          copy_out("eigenvectors", std::get<1>(results), vectors)};
}

Tensor& eigvals_out(const Tensor& self, Tensor& out) { return copy_out("eigenvalues", eigvals(self), out); }

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("linalg_eig", eig);
  m.impl("linalg_eig.out", eig_out);
  m.impl("_linalg_eigvals", eigvals);
  m.impl("linalg_eigvals.out", eigvals_out);
}

}  // namespace torch_vk::eig_ops
