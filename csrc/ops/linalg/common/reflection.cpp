#include "ops/linalg/common/reflection.h"

namespace torch_vk::linalg {
namespace {

// A scale is the largest binary exponent in a column plus this, so that it can start as 0.
constexpr int kScaleBias = 2048;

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

Column Column::before_first(const at::Tensor& like, int64_t more) {
  return {new_vectors(like, 0), new_vectors(like, more + 1, c10::kInt).zero_()};
}

Value exponent_for_scale(Value scale) { return select(scale == 0, 0, kScaleBias - scale); }

void ColumnWriter::store(Value batch, Value i, Value x) const {
  elements_.store({batch, i}, x);
  const Value size = largest_part(x);
  const Value scale = binary_exponent(size) + kScaleBias;
  // A stale read costs only a needless atomic.
  when(size > 0 && scale > scales_.load({batch, 0}),
       [&] { scales_.pointer().atomic_max(scales_.offset({batch, 0}), scale); });
}

}  // namespace torch_vk::linalg
