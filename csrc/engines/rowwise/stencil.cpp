#include "engines/rowwise/stencil.h"

#include "tune/heuristics.h"

#include <c10/util/accumulate.h>

namespace torch_vk {
namespace {

void nest_loops(c10::ArrayRef<Range> box, const Values& outer, c10::function_ref<void(Coordinates)> body) {
  if (box.empty()) return body(outer);
  loop(box[0].begin, box[0].end, box[0].step,
       [&](Value i) { nest_loops(box.slice(1), join(outer, i), body); });
}

}  // namespace

Values join(Coordinates first, Coordinates second) {
  Values both(first.begin(), first.end());
  both.append(second.begin(), second.end());
  return both;
}

bool has_channels_last(const at::Tensor& tensor) {
  return tensor.dim() > 2 && tensor.stride(1) == 1 && tensor.stride(-1) != 1;
}

Unravel::Unravel(Launch& launch, c10::IntArrayRef sizes, std::optional<size_t> fastest) {
  const size_t first = launch.specialize(fastest.value_or(sizes.size() - 1));
  order_.push_back(static_cast<int64_t>(first));
  for (size_t dim = launch.specialize(sizes.size()); dim-- > 0;) {
    if (dim != first) order_.push_back(static_cast<int64_t>(dim));
  }
  for (size_t i = 0; i + 1 < order_.size(); ++i) divisors_.push_back(launch.divisor(sizes[order_[i]]));
}

Values Unravel::operator()(Value position) const {
  Values coordinates(order_.size());
  for (size_t i = 0; i < divisors_.size(); ++i) {
    std::tie(position, coordinates[order_[i]]) = divisors_[i].divmod(position);
  }
  coordinates[order_.back()] = position;
  return coordinates;
}

Box whole(Coordinates sizes) {
  Box box;
  for (const Value& size : sizes) box.push_back({0, size});
  return box;
}

void for_each_in(c10::ArrayRef<Range> box, c10::function_ref<void(Coordinates)> body) {
  nest_loops(box, {}, body);
}

Stencil::Stencil(const char* name, const at::Tensor& like, c10::IntArrayRef extents)
    : Reduce(name, like.device(), {like.numel(), c10::multiply_integers(extents)}, dim_set(1, 2)),
      extents_(extents),
      element_(*this, like.sizes(), has_channels_last(like) ? 1 : like.dim() - 1) {}

// When a box would take one thread too long, or the elements are too few to occupy the device.
bool Stencil::shares_boxes() const {
  constexpr int64_t kElementsToFill = 1 << 14;
  constexpr int64_t kLargestBoxOfFew = 256;
  constexpr int64_t kLargestBox = 4096;
  return length() > (shape_[0] < kElementsToFill ? kLargestBoxOfFew : kLargestBox);
}

void Stencil::sum(ScalarType dtype, Keyed<Sum(Coordinates)> unkeyed) {
  const auto formula = specialize(unkeyed);
  const Fold plain(dtype, plus);
  merge(shares_boxes() ? Fold::sum(dtype) : plain, [&](Coordinates at) {
    const Sum sum = formula(at);
    return Merge{sum.box,
                 {0},
                 [=](Coordinates place) { return Values{sum.term(place)}; },
                 [=](const Values& total) { sum.finish(total[0]); }};
  });
}

void Stencil::merge(const Fold& fold, Keyed<Merge(Coordinates)> unkeyed) {
  const auto formula = specialize(unkeyed);
  if (shares_boxes()) {
    many_threads_each(fold, formula);
  } else {
    one_thread_each(fold, formula);
  }
}

void Stencil::one_thread_each(const Fold& fold, c10::function_ref<Merge(Coordinates)> formula) {
  fold.add_to_key(*this);
  const Value count = index(shape_[0]);
  dispatch(
      {ceil_div(shape_[0], tune::kPlainThreads), tune::kPlainThreads, static_cast<double>(length())}, [&] {
        const Value item = global_index();
        when(item < count, [&] {
          const Values at = element_(item);
          const Merge job = formula(at);
          Variables state(fold.lift(job.neutral));
          for_each_in(job.box,
                      [&](Coordinates place) { state = fold.combine(state, fold.lift(job.term(place))); });
          job.finish(fold.result(state));
        });
      });
}

void Stencil::many_threads_each(const Fold& fold, c10::function_ref<Merge(Coordinates)> formula) {
  const Value item = coordinate(0);
  const Value term = coordinate(1);
  const Unravel steps(*this, extents_);
  run(
      fold,
      [&] {
        const Values at = element_(item);
        const Merge job = formula(at);
        Values place = steps(term);
        Value inside = true;
        for (size_t axis = 0; axis < place.size(); ++axis) {
          place[axis] = job.box[axis].begin + place[axis] * job.box[axis].step;
          inside = inside && place[axis] < job.box[axis].end;
        }
        Values neutral = fold.lift(job.neutral);
        neutral.resize(job.neutral.size());
        Variables element(neutral);
        when(inside, [&] { element = job.term(place); });
        return Values(element);
      },
      [&](const Values& merged) { formula(element_(item)).finish(merged); });
}

}  // namespace torch_vk
