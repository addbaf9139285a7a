#include "ops/linalg/reflection.h"

#include "engines/reduce.h"

namespace torch_vk::linalg {
namespace {

// A scale is the largest binary exponent in a column plus this, so that it can start as 0.
constexpr int kScaleBias = 2048;

Value exponent_for(Value scale) { return select(scale == 0, 0, kScaleBias - scale); }

}  // namespace

Mirror::Mirror(Value head, Value exponent, Value tail_squares, Value has_tail) : exponent(exponent) {
  const Value alpha = times_power_of_two(head, exponent);
  const Value beta = -copysign(sqrt(squared_magnitude(alpha) + tail_squares), real(alpha));
  const Value gap = alpha - beta;
  const Value identity = !has_tail && imag(head) == 0;
  new_head = select(identity, real(head), ldexp(beta, -exponent));
  tau = select(identity, 0, -gap / beta);
  factor = select(identity, 0, gap.is_complex() ? conj(gap) / squared_magnitude(gap) : 1 / gap);
}

Column Column::first_of(const at::Tensor& a, int64_t more) {
  Column column{new_vectors(a, a.size(1)), new_vectors(a, more + 1, c10::kInt).zero_()};
  Cells cells("householder_column", column.elements);
  const Array given = cells.reads(a);
  const ColumnWriter writer(cells, column);
  cells.run([&](Value batch, Value i) { writer.store(batch, i, given.load({batch, i, 0})); });
  return column;
}

at::Tensor Column::dot_with(const at::Tensor& a) const {
  at::Tensor dots = new_tensor({a.size(0), 2, a.size(2)}, a.scalar_type(), a.device());
  Reduce reduce("householder_dots", a, dim_set(1, 3));
  const Value x = reduce.input(a);
  const Value own = reduce.input(elements.unsqueeze(2));
  const Value head = reduce.input(a.narrow(1, 0, 1));
  const Value scale = reduce.input(scales.narrow(1, 0, 1).unsqueeze(2));
  const Value row = reduce.position_in_row();
  const Value column = reduce.coordinate(2);
  const Output heads = reduce.output(dots.narrow(1, 0, 1));
  const Output sums = reduce.output(dots.narrow(1, 1, 1));
  reduce.run(
      Fold::sum(a.scalar_type()),
      [&] {
        const Value scaled = times_power_of_two(own, exponent_for(scale));
        return Values{select(row == 0, 0, conj(scaled) * select(column == 0, scaled, x))};
      },
      [&](const Values& sum) {
        heads.store(head);
        sums.store(sum[0]);
      });
  return dots;
}

void ColumnWriter::store(Value batch, Value i, Value x) const {
  elements_.store({batch, i}, x);
  const Value size = largest_part(x);
  const Value scale = binary_exponent(size) + kScaleBias;
  // A stale read costs only a needless atomic.
  when(size > 0 && scale > scales_.load({batch, 0}),
       [&] { scales_.pointer().atomic_max(scales_.offset({batch, 0}), scale); });
}

Mirror ColumnReader::mirror(Value batch) const {
  const Value squares = real(dot_of(batch, 0));
  return {element(batch, 0), exponent_for(scales_.load({batch, 0})), squares, squares != 0};
}

}  // namespace torch_vk::linalg
