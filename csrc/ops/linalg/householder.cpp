#include "ops/linalg/householder.h"

#include "engines/reduce.h"
#include "ops/linalg/triangular.h"

namespace torch_vk::linalg {
namespace {

// What turns the elements of a column into those of its reflector: times 2^exponent, then times factor.
struct Normalizer {
  at::Tensor exponent;
  at::Tensor factor;
};

// Writes tau and the column's new head. Scaling first keeps the squares within range.
Normalizer measure_column(const at::Tensor& column, const at::Tensor& taus) {
  Normalizer normalizer{new_vectors(column, 1, c10::kInt), new_vectors(column, 1)};
  const at::Tensor peaks = largest_parts(column, 1);
  const at::Tensor heads = column.narrow(1, 0, 1);
  Reduce reduce("householder", column, dim_set(1, 2));
  const Value x = reduce.input(column);
  const Value head = reduce.input(heads);
  const Value tail_peak = reduce.input(peaks);
  const Output new_head = reduce.output(heads);
  const Output tau = reduce.output(taus);
  const Output exponent = reduce.output(normalizer.exponent);
  const Output factor = reduce.output(normalizer.factor);
  const auto shift = [&] { return -binary_exponent(maximum(tail_peak, largest_part(head))); };
  reduce.run(
      Fold::sum(peaks.scalar_type()),
      [&] { return Values{squared_magnitude(times_power_of_two(x, shift()))}; },
      [&](const Values& squares) {
        const Value power = shift();
        const Value alpha = times_power_of_two(head, power);
        const Value beta = -copysign(sqrt(squares[0]), real(alpha));
        const Value gap = alpha - beta;
        const Value identity = tail_peak == 0 && imag(head) == 0;
        new_head.store(select(identity, real(head), ldexp(beta, -power)));
        tau.store(select(identity, 0, -gap / beta));
        exponent.store(power);
        factor.store(select(identity, 0, gap.is_complex() ? conj(gap) / squared_magnitude(gap) : 1 / gap));
      });
  return normalizer;
}

// With V the vectors and D their taus, a product of reflectors is I - V (I + D triu(V^H V, 1))^-1 D V^H.
void apply_panel(const at::Tensor& packed, const at::Tensor& taus, const at::Tensor& c, bool adjoint) {
  if (c.numel() == 0) return;
  const at::Tensor vectors = new_matrices(packed, packed.size(1), taus.size(1));
  const at::Tensor weighted = new_matrices(packed, packed.size(1), taus.size(1)).mT();
  Cells cells("householder", vectors);
  const Array stored = cells.reads(packed);
  const Array tau = cells.reads(taus);
  const Value conjugates = cells.scalar(adjoint, c10::kBool);
  const Array v = cells.writes(vectors);
  const Array dvh = cells.writes(weighted);
  cells.run([&](Value batch, Value row, Value k) {
    const Value x = select(row > k, stored.load({batch, row, k}), select(row == k, 1, 0));
    const Value weight = tau.load({batch, k});
    v.store({batch, row, k}, x);
    dvh.store({batch, k, row}, select(conjugates, conj(weight), weight) * conj(x));
  });
  const at::Tensor amounts = product(weighted, c);
  solve_triangular(product(weighted, vectors), amounts, adjoint ? Triangle::kLower : Triangle::kUpper,
                   Diagonal::kOnes);
  subtract_product(c, vectors, amounts);
}

// Columns of `c` that are still the identity's need no work.
void apply_panels(const at::Tensor& packed, const at::Tensor& taus, const at::Tensor& c, bool adjoint,
                  bool from_identity) {
  if (c.numel() == 0) return;
  const int64_t panels = ceil_div(taus.size(1), kPanel);
  for (int64_t i = 0; i < panels; ++i) {
    const int64_t start = (adjoint ? i : panels - 1 - i) * kPanel;
    apply_panel(corner(packed, start, start), taus.slice(1, start, start + kPanel),
                corner(c, start, from_identity ? start : 0), adjoint);
  }
}

}  // namespace

Reflector::Reflector(const at::Tensor& a, at::Tensor tau)
    : vector_(new_matrices(a, a.size(1), 1)), tau_(std::move(tau)) {
  const at::Tensor column = a.select(2, 0);
  const Normalizer normalizer = measure_column(column, tau_);
  Cells cells("householder", column);
  const Array exponent = cells.reads(normalizer.exponent);
  const Array factor = cells.reads(normalizer.factor);
  const Array x = cells.writes(column);
  const Array v = cells.writes(vector_);
  cells.run([&](Value batch, Value row) {
    const Value element =
        times_power_of_two(x.load({batch, row}), exponent.load({batch, 0})) * factor.load({batch, 0});
    when(row > 0, [&] { x.store({batch, row}, element); });
    v.store({batch, row, 0}, select(row > 0, element, 1));
  });
}

at::Tensor Reflector::project(const at::Tensor& a) const {
  at::Tensor row = new_matrices(a, 1, a.size(2));
  Reduce reduce("householder", a, dim_set(1, 3));
  const Value x = reduce.input(a);
  const Value v = reduce.input(vector_);
  const Value tau = reduce.input(tau_.unsqueeze(2));
  const Output y = reduce.output(row);
  reduce.run(
      Fold::sum(a.scalar_type()), [&] { return Values{conj(v) * x}; },
      [&](const Values& sum) { y.store(conj(tau) * sum[0]); });
  return row;
}

void Reflector::apply(const at::Tensor& a) const {
  if (a.numel() > 0) subtract_product(a, vector_, project(a));
}

at::Tensor factor_qr(const at::Tensor& a) {
  const int64_t steps = std::min(a.size(1), a.size(2));
  at::Tensor taus = new_vectors(a, steps);
  if (a.numel() == 0) return taus;
  for (int64_t start = 0; start < steps; start += kPanel) {
    const int64_t end = std::min(start + kPanel, steps);
    for (int64_t step = start; step < end; ++step) {
      const at::Tensor panel = corner(a, step, step).slice(2, 0, end - step);
      Reflector(panel, taus.narrow(1, step, 1)).apply(panel.slice(2, 1));
    }
    apply_panel(corner(a, start, start), taus.slice(1, start, end), corner(a, start, end), true);
  }
  return taus;
}

void multiply_by_q(const at::Tensor& packed, const at::Tensor& taus, const at::Tensor& c, bool adjoint) {
  apply_panels(packed, taus, c, adjoint, false);
}

at::Tensor form_q(const at::Tensor& packed, const at::Tensor& taus, int64_t columns) {
  at::Tensor q = new_matrices(packed, packed.size(1), columns);
  set_identity(q);
  apply_panels(packed, taus, q, false, true);
  return q;
}

}  // namespace torch_vk::linalg
