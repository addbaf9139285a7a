// Running sums, products and extremes.
#include "backend/operators/overlap.h"
#include "backend/operators/registration.h"
#include "backend/runtime/allocator.h"
#include "engines/rowwise/scan.h"

namespace torch_vk::cumulative_ops {
namespace {

void cumsum(const at::Tensor& self, int64_t dim, std::optional<ScalarType> /*dtype*/, const at::Tensor& out) {
  Scan scan("cumsum", self, dim);
  check_dtype(scan.name(), out.scalar_type(), kNumbers);
  const Value x = scan.input(self, out.scalar_type());
  const Output y = scan.output(out);
  scan.run(
      Fold::sum(out.scalar_type()), [&] { return Values{x}; },
      [&](const Values& so_far) { y.store(so_far[0]); });
}

// A real float as (mantissa, power of two), so that the product of one part of a row cannot overflow or
// vanish where the running product does not.
Values normalized(Value x, Value power) {
  if (!x.is_float()) return {x, 0};
  constexpr int kMostPower = 1 << 29;
  const Value total = power + binary_exponent(x);
  return {call("frexp_mantissa", x), clamp(total, -kMostPower, kMostPower)};
}

Values multiply_normalized(const Values& a, const Values& b) { return normalized(a[0] * b[0], a[1] + b[1]); }

void cumprod(const at::Tensor& self, int64_t dim, std::optional<ScalarType> /*dtype*/,
             const at::Tensor& out) {
  Scan scan("cumprod", self, dim);
  check_dtype(scan.name(), out.scalar_type(), kNumbers);
  const Value x = scan.input(self, out.scalar_type());
  const Output y = scan.output(out);
  scan.run(
      {{out.scalar_type(), c10::kInt}, multiply_normalized}, [&] { return normalized(x, 0); },
      [&](const Values& so_far) { y.store(x.is_float() ? ldexp(so_far[0], so_far[1]) : so_far[0]); });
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
  const Value x = scan.input(*elementwise_apart_from(values, *elementwise_apart_from(indices, self)));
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

// Here (top, rest) stands for exp(top + rest). The CPU takes a logarithm at each step, and that decides
// the imaginary part's branch.
Values add_complex_exponentials(const Values& a, const Values& b) {
  const Value lead = (b[0] - a[0]) + (b[1] - a[1]);
  const Value second = real(lead) >= 0;
  const Value rest = select(second, b[1], a[1]);
  const Value both_infinite = isinf(real(a[0])) && real(a[0]) == real(b[0]);
  return {select(second, b[0], a[0]),
          select(both_infinite, rest, rest + log1p(exp(select(second, -lead, lead))))};
}

at::Tensor logcumsumexp(const at::Tensor& self, int64_t dim) {
  const ScalarType dtype = self.scalar_type();
  at::Tensor out = new_tensor(self.sizes(), dtype, self.device());
  Scan scan("logcumsumexp", self, dim);
  check_dtype(scan.name(), dtype, kInexact);
  const Value x = scan.input(self);
  const Output y = scan.output(out);
  scan.run(
      {{dtype, dtype}, self.is_complex() ? add_complex_exponentials : add_exponentials},
      [&] { return Values{x, 0}; },
      [&](const Values& total) { y.store(total[0] + (x.is_complex() ? total[1] : log1p(total[1]))); });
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
