// Running sums, products and extremes.
#include "backend/allocator.h"
#include "backend/registration.h"
#include "launch/scan.h"

namespace torch_vk::cumulative_ops {
namespace {

void accumulate(const char* name, const Fold& fold, const at::Tensor& self, int64_t dim,
                const at::Tensor& out) {
  check_dtype(name, out.scalar_type(), kNumbers);
  Scan scan(name, self, dim);
  const Value x = scan.input(self, out.scalar_type());
  const Output y = scan.output(out);
  scan.run(fold, [&] { return Values{x}; }, [&](const Values& so_far) { y.store(so_far[0]); });
}

void cumsum(const at::Tensor& self, int64_t dim, std::optional<ScalarType> /*dtype*/, const at::Tensor& out) {
  accumulate("cumsum", Fold::sum(out.scalar_type()), self, dim, out);
}

void cumprod(const at::Tensor& self, int64_t dim, std::optional<ScalarType> /*dtype*/,
             const at::Tensor& out) {
  accumulate("cumprod", {out.scalar_type(), [](Value a, Value b) { return a * b; }}, self, dim, out);
}

// Of two (value, position) pairs. NaN beats every number; among equals the last wins.
template <bool kLargest>
Values leader(const Values& a, const Values& b) {
  const Value second = isnan(b[0]) || (kLargest ? b[0] >= a[0] : b[0] <= a[0]);
  return {select(second, b[0], a[0]), select(second, b[1], a[1])};
}

template <bool kLargest>
void running_extreme(const at::Tensor& self, at::Tensor& values, at::Tensor& indices, int64_t dim) {
  Scan scan(kLargest ? "cummax" : "cummin", self, dim);
  check_dtype(scan.name(), self.scalar_type(), kOrdered);
  const Value x = scan.input(self);
  const Value position = scan.position_in_row();
  const Output value = scan.output(values);
  const Output index = scan.output(indices);
  scan.run(
      {{self.scalar_type(), scan.length() > INT32_MAX ? c10::kLong : c10::kInt}, leader<kLargest>},
      [&] { return Values{x, position}; },
      [&](const Values& best) {
        value.store(best[0]);
        index.store(best[1]);
      });
}

// A state (top, rest) stands for exp(top) * (1 + rest), so no logarithm is rounded along the way.
Values add_exponentials(const Values& a, const Values& b) {
  const Value second = b[0] > a[0];
  const Value top = maximum(a[0], b[0]);
  const Value ratio = select(a[0] == b[0], 1, exp(minimum(a[0], b[0]) - top));
  return {top, select(second, b[1], a[1]) + (1 + select(second, a[1], b[1])) * ratio};
}

// Takes the logarithm at each step, as the CPU does, because that decides the imaginary part's branch.
Values add_complex_exponentials(const Values& a, const Values& b) {
  const Value second = real(b[0]) >= real(a[0]);
  const Value top = select(second, b[0], a[0]);
  const Value other = select(second, a[0], b[0]);
  const Value both_infinite = isinf(real(top)) && real(top) == real(other);
  return {select(both_infinite, top, top + log1p(exp(other - top)))};
}

at::Tensor logcumsumexp(const at::Tensor& self, int64_t dim) {
  const ScalarType dtype = self.scalar_type();
  at::Tensor out = new_tensor(self.sizes(), dtype, self.device());
  Scan scan("logcumsumexp", self, dim);
  check_dtype(scan.name(), dtype, kInexact);
  const Value x = scan.input(self);
  const Output y = scan.output(out);
  scan.run(
      self.is_complex() ? Fold(dtype, add_complex_exponentials) : Fold({dtype, dtype}, add_exponentials),
      [&] { return x.is_complex() ? Values{x} : Values{x, 0}; },
      [&](const Values& total) { y.store(x.is_complex() ? total[0] : total[0] + log1p(total[1])); });
  return out;
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  structured<at::meta::structured_cumsum>(m, "cumsum", cumsum);
  structured<at::meta::structured_cumprod>(m, "cumprod", cumprod);
  m.impl("_cummax_helper", running_extreme<true>);
  m.impl("_cummin_helper", running_extreme<false>);
  unstructured(m, "_logcumsumexp", logcumsumexp);
}

}  // namespace torch_vk::cumulative_ops
