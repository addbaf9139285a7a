#include "ops/linalg/common/householder.h"

#include "engines/rowwise/reduce.h"
#include "ops/linalg/common/reflection.h"
#include "ops/linalg/common/triangular.h"

namespace torch_vk::linalg {
namespace {

bool reflects_at_once(const at::Tensor& a) {
  return Launch("householder", a.device()).plans_for_gpu() && a.size(1) <= tune::kLongestReflectedAtOnce;
}

// In one launch: a team for each column of `a` works out the reflector of column 0 for itself. The first team
// packs it into `packed`. The others reflect their column, whose head goes into `row`.
void reflect_at_once(const at::Tensor& matrices, const at::Tensor& taus, const at::Tensor& packed,
                     const at::Tensor& row) {
  Launch launch("householder", matrices.device());
  const Teams team(launch, matrices.size(0) * matrices.size(2), Teams::size_for(launch, matrices.size(1)));
  const Array a = launch.writes(matrices);
  const Array tau = launch.writes(taus);
  const Array vector = launch.writes(packed);
  const Array heads = launch.writes(row);
  const Divisor columns = launch.divisor(matrices.size(2));
  launch.dispatch(team.grid(matrices.size(1)), [&] {
    const ScalarType type = a.pointer().dtype();
    const ScalarType part = c10::toRealValueType(type);
    const std::pair<Value, Value> place = columns.divmod(team.job());
    const Value batch = place.first;
    const Value own = place.second;
    const Value head = a.load({batch, 0, 0});
    const Value tail_peak = team.fold({part, maximum}, 1, a.size(1), [&](Value i) {
      return Values{largest_part(a.load({batch, i, 0}))};
    })[0];
    const Value power = -binary_exponent(maximum(tail_peak, largest_part(head)));
    const auto scaled = [&](Value i) { return times_power_of_two(a.load({batch, i, 0}), power); };
    const Fold sum = Fold::sum({part, type});
    const Values sums = sum.result(team.fold(sum, 1, a.size(1), [&](Value i) {
      const Value x = scaled(i);
      return sum.lift({squared_magnitude(x), conj(x) * a.load({batch, i, own})});
    }));
    const Mirror mirror(head, power, sums[0], tail_peak != 0);
    const Value own_head = a.load({batch, 0, own});
    const Value projection = mirror.projection(own_head, sums[1]);
    team.each(1, a.size(1), [&](Value i) {
      const Value v = mirror.vector_element(a.load({batch, i, 0}));
      when(
          own == 0, [&] { vector.store({batch, i}, v); },
          [&] { a.store({batch, i, own}, a.load({batch, i, own}) - v * projection); });
    });
    when(team.is_leader(), [&] {
      when(
          own > 0, [&] { heads.store({batch, own - 1}, own_head - projection); },
          [&] {
            vector.store({batch, 0}, mirror.new_head);
            tau.store({batch, 0}, mirror.tau);
          });
    });
  });
}

Column first_column(const at::Tensor& a) {
  Column column = Column::before_first(a, a.size(2) + 1).next(a.size(1));
  Cells cells("householder_column", column.elements);
  const Array given = cells.reads(a);
  const ColumnWriter writer(cells, column);
  cells.run([&](Value batch, Value i) { writer.store(batch, i, given.load({batch, i, 0})); });
  return column;
}

// (batch, 2, columns): the head of each column of `a`, and its tail's dot product with the scaled tail of
// `first`, which stands in for column 0.
at::Tensor heads_and_dots(const Column& first, const at::Tensor& a) {
  at::Tensor dots = new_tensor({a.size(0), 2, a.size(2)}, a.scalar_type(), a.device());
  Reduce reduce("householder_dots", a, dim_set(1, 3));
  const Value x = reduce.input(a);
  const Value own = reduce.input(first.elements.unsqueeze(2));
  const Value head = reduce.input(a.narrow(1, 0, 1));
  const Value scale = reduce.input(first.scales.narrow(1, 0, 1).unsqueeze(2));
  const Value row = reduce.position_in_row();
  const Value column = reduce.coordinate(2);
  const Output heads = reduce.output(dots.narrow(1, 0, 1));
  const Output sums = reduce.output(dots.narrow(1, 1, 1));
  reduce.run(
      Fold::sum(a.scalar_type()),
      [&] {
        const Value scaled = times_power_of_two(own, exponent_for_scale(scale));
        return Values{select(row == 0, 0, conj(scaled) * select(column == 0, scaled, x))};
      },
      [&](const Values& sum) {
        heads.store(head);
        sums.store(sum[0]);
      });
  return dots;
}

// In two launches, the second with a thread for each row. Gives the next column.
Column reflect_by_rows(const Column& column, const at::Tensor& matrices, const at::Tensor& taus) {
  Column following = column.next(matrices.size(1) - 1);
  Cells cells("householder_rows", column.elements);
  const ColumnReader own(cells, column);
  const Array found = cells.reads(heads_and_dots(column, matrices));
  const ColumnWriter next(cells, following);
  const Array a = cells.writes(matrices);
  const Array tau = cells.writes(taus);
  cells.run(
      [&](Value batch, Value i) {
        const Mirror mirror = own.mirror(batch, real(found.load({batch, 1, 0})));
        const Value v = select(i == 0, 1, mirror.vector_element(own.element(batch, i)));
        when(i == 0, [&] { tau.store({batch, 0}, mirror.tau); });
        a.store({batch, i, 0}, select(i == 0, mirror.new_head, v));
        loop(1, a.size(2), [&](Value j) {
          const Value x = a.load({batch, i, j}) -
                          v * mirror.projection(found.load({batch, 0, j}), found.load({batch, 1, j}));
          a.store({batch, i, j}, x);
          when(j == 1 && i > 0, [&] { next.store(batch, i - 1, x); });
        });
      },
      matrices.size(2));
  return following;
}

void factor_qr_panel(const at::Tensor& panel, const at::Tensor& taus) {
  if (reflects_at_once(panel)) {
    const at::Tensor work = new_matrices(panel, panel.size(1), panel.size(2)).copy_(panel);
    for (int64_t step = 0; step < panel.size(2); ++step) {
      const at::Tensor rest = corner(panel, step, step);
      reflect_at_once(corner(work, step, step), taus.narrow(1, step, 1), rest.select(2, 0),
                      rest.select(1, 0).slice(1, 1));
    }
    return;
  }
  Column column = first_column(panel);
  for (int64_t step = 0; step < panel.size(2); ++step)
    column = reflect_by_rows(column, corner(panel, step, step), taus.narrow(1, step, 1));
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
  // A wider panel has deeper products, but costs more to prepare.
  const int64_t width = c.size(2) >= 2 * tune::kWidePanel ? tune::kWidePanel : reflectors_in_panel(packed);
  const int64_t panels = ceil_div(taus.size(1), width);
  for (int64_t i = 0; i < panels; ++i) {
    const int64_t start = (adjoint ? i : panels - 1 - i) * width;
    apply_panel(corner(packed, start, start), taus.slice(1, start, start + width),
                corner(c, start, from_identity ? start : 0), adjoint);
  }
}

}  // namespace

// Emulated products are fast only from some depth on.
int64_t reflectors_in_panel(const at::Tensor& a) {
  const Launch launch("householder", a.device());
  return launch.emulates(a.scalar_type()) ? std::max(kPanel, tune::heuristics(launch).least_residue_side)
                                          : kPanel;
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
