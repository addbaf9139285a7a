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

Value exponent_for(Value head, Value tail_peak) {
  return -binary_exponent(maximum(tail_peak, largest_part(head)));
}

struct Mirror {
  // `squares` is the sum over the column times 2^exponent.
  Mirror(Value head, Value tail_peak, Value exponent, Value squares) {
    const Value alpha = times_power_of_two(head, exponent);
    const Value beta = -copysign(sqrt(squares), real(alpha));
    const Value gap = alpha - beta;
    const Value identity = tail_peak == 0 && imag(head) == 0;
    new_head = select(identity, real(head), ldexp(beta, -exponent));
    tau = select(identity, 0, -gap / beta);
    factor = select(identity, 0, gap.is_complex() ? conj(gap) / squared_magnitude(gap) : 1 / gap);
  }

  Value new_head, tau, factor;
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
  reduce.run(
      Fold::sum(peaks.scalar_type()),
      [&] { return Values{squared_magnitude(times_power_of_two(x, exponent_for(head, tail_peak)))}; },
      [&](const Values& squares) {
        const Value power = exponent_for(head, tail_peak);
        const Mirror mirror(head, tail_peak, power, squares[0]);
        new_head.store(mirror.new_head);
        tau.store(mirror.tau);
        exponent.store(power);
        factor.store(mirror.factor);
      });
  return normalizer;
}

bool reflects_at_once(const at::Tensor& a) {
  return Launch("householder", a.device()).plans_for_gpu() && a.size(1) <= tune::kLongestReflectedAtOnce;
}

// In one launch: a team for each column of `a` works out the reflector of column 0 for itself. The first team
// packs it into `packed`. The others write their projection into `row`, or with `updates` reflect their
// column, whose head goes there instead.
void reflect_at_once(const at::Tensor& matrices, const at::Tensor& taus, const at::Tensor& packed,
                     const at::Tensor& row, bool updates) {
  const ScalarType type = matrices.scalar_type();
  const ScalarType part = c10::toRealValueType(type);
  Launch launch("householder", matrices.device());
  const Teams team(launch, matrices.size(0) * matrices.size(2), Teams::size_for(launch, matrices.size(1)));
  const Array a = launch.specialize(updates) ? launch.writes(matrices) : launch.reads(matrices);
  const Array tau = launch.writes(taus);
  const Array vector = launch.writes(packed);
  const Array heads = launch.writes(row);
  const Divisor columns = launch.divisor(matrices.size(2));
  launch.dispatch(team.grid(matrices.size(1)), [&] {
    const std::pair<Value, Value> place = columns.divmod(team.job());
    const Value batch = place.first;
    const Value own = place.second;
    const Value head = a.load({batch, 0, 0});
    const Value tail_peak = team.fold({part, maximum}, 1, a.size(1), [&](Value i) {
      return Values{largest_part(a.load({batch, i, 0}))};
    })[0];
    const Value power = exponent_for(head, tail_peak);
    const auto scaled = [&](Value i) { return times_power_of_two(a.load({batch, i, 0}), power); };
    const Fold sum = Fold::sum({part, type});
    const Values sums = sum.result(team.fold(sum, 0, a.size(1), [&](Value i) {
      const Value x = scaled(i);
      return sum.lift({squared_magnitude(x), select(i > 0, conj(x) * a.load({batch, i, own}), 0)});
    }));
    const Mirror mirror(head, tail_peak, power, sums[0]);
    const Value own_head = a.load({batch, 0, own});
    const Value projection = conj(mirror.tau) * (own_head + conj(mirror.factor) * sums[1]);
    team.each(1, updates ? a.size(1) : select(own == 0, a.size(1), 0), [&](Value i) {
      const Value v = scaled(i) * mirror.factor;
      when(own == 0, [&] { vector.store({batch, i}, v); });
      if (updates) when(own > 0, [&] { a.store({batch, i, own}, a.load({batch, i, own}) - v * projection); });
    });
    when(team.is_leader(), [&] {
      when(
          own > 0, [&] { heads.store({batch, own - 1}, updates ? own_head - projection : projection); },
          [&] {
            vector.store({batch, 0}, mirror.new_head);
            tau.store({batch, 0}, mirror.tau);
          });
    });
  });
}

void factor_qr_panel(const at::Tensor& panel, const at::Tensor& taus) {
  const at::Tensor work =
      reflects_at_once(panel) ? new_matrices(panel, panel.size(1), panel.size(2)).copy_(panel) : at::Tensor();
  for (int64_t step = 0; step < panel.size(2); ++step) {
    const at::Tensor rest = corner(panel, step, step);
    const at::Tensor tau = taus.narrow(1, step, 1);
    if (work.defined()) {
      reflect_at_once(corner(work, step, step), tau, rest.select(2, 0), rest.select(1, 0).slice(1, 1), true);
    } else {
      Reflector(rest, tau).apply(rest.slice(2, 1));
    }
  }
}

// Emulated products are fast only from some depth on.
int64_t reflectors_in_panel(const at::Tensor& a) {
  const Launch launch("householder", a.device());
  return launch.emulates(a.scalar_type()) ? std::max(kPanel, tune::numbers(launch).least_residue_side)
                                          : kPanel;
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
  const int64_t width = reflectors_in_panel(packed);
  const int64_t panels = ceil_div(taus.size(1), width);
  for (int64_t i = 0; i < panels; ++i) {
    const int64_t start = (adjoint ? i : panels - 1 - i) * width;
    apply_panel(corner(packed, start, start), taus.slice(1, start, start + width),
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

Projection project_beside(const at::Tensor& a, const at::Tensor& tau) {
  if (!reflects_at_once(a)) return {a.select(2, 0), Reflector(a, tau).project(a.slice(2, 1)).squeeze(1)};
  Projection projection{new_vectors(a, a.size(1)), new_vectors(a, a.size(2) - 1)};
  reflect_at_once(a, tau, projection.packed, projection.row, false);
  return projection;
}

at::Tensor factor_qr(const at::Tensor& a) {
  const int64_t steps = std::min(a.size(1), a.size(2));
  at::Tensor taus = new_vectors(a, steps);
  if (a.numel() == 0) return taus;
  const int64_t width = reflectors_in_panel(a);
  for (int64_t start = 0; start < steps; start += width) {
    const int64_t end = std::min(start + width, steps);
    factor_qr_panel(a.slice(1, start).slice(2, start, end), taus.slice(1, start, end));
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
