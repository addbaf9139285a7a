#include "engines/matmul/view.h"

namespace torch_vk::matmul {

View::Place View::Place::operator+(const Place& other) const {
  Place sum{offset + other.offset, {}};
  for (size_t axis = 0; axis < coordinates.size(); ++axis)
    sum.coordinates.push_back(coordinates[axis] + other.coordinates[axis]);
  return sum;
}

View::View(Launch& launch, const Matrices& matrices, bool writes)
    : matrices_(&matrices),
      pointer_(launch.pointer(matrices.tensor, writes)),
      batch_(wheels(launch, matrices.batch)),
      rows_(wheels(launch, matrices.rows)),
      columns_(wheels(launch, matrices.columns)),
      start_{launch.specialize(matrices.origin != 0) ? launch.index(matrices.origin) : 0, {}} {
  launch.specialize(matrices.axes.size());
  for (const Axis& axis : matrices.axes) {
    start_.coordinates.push_back(launch.index(axis.start));
    sizes_.push_back(launch.index(axis.size));
  }
  if (launch.specialize(matrices.codes.defined())) decoder_.emplace(launch, matrices);
}

View::Wheels View::wheels(Launch& launch, const Digits& digits) {
  Wheels wheels;
  launch.specialize(digits.size());
  for (const Digit& digit : digits) {
    const bool on_axis = launch.specialize(digit.axis) >= 0;
    // A start and two digits make a coordinate. Offsets may wrap, since those that exist come out right.
    launch.will_reach(4 * digit.size * digit.step);
    wheels.push_back({wheels.empty() ? Divisor() : launch.divisor(digit.size), launch.index(digit.stride),
                      digit.axis, on_axis ? launch.index(digit.step) : Value()});
  }
  return wheels;
}

View View::pinned() const {
  View copy = *this;
  const auto pin = [](Value& handle) {
    if (handle.defined()) handle = torch_vk::pinned(handle);
  };
  for (Wheel& wheel : copy.columns_) {
    for (Value* handle : {&wheel.size.size, &wheel.size.multiplier, &wheel.stride, &wheel.step}) pin(*handle);
  }
  std::ranges::for_each(copy.sizes_, pin);
  copy.pointer_ = pointer_.advanced({});
  return copy;
}

View::Place View::share(const Wheels& wheels, Value number) const {
  Place place{0, Values(sizes_.size(), 0)};
  for (size_t i = wheels.size(); i-- > 0;) {
    const Wheel& wheel = wheels[i];
    Value digit = number;
    if (i > 0) std::tie(number, digit) = wheel.size.divmod(number);
    place.offset = place.offset + digit * wheel.stride;
    if (wheel.axis >= 0) place.coordinates[wheel.axis] = place.coordinates[wheel.axis] + digit * wheel.step;
  }
  return place;
}

void View::if_exists(const Place& place, Statements then) const {
  if (sizes_.empty()) return then();
  Value exists = true;
  for (size_t axis = 0; axis < sizes_.size(); ++axis)
    exists = exists && is_within(place.coordinates[axis], sizes_[axis]);
  when(exists, then);
}

Value View::load(Value matrix, Value line, Value k) const {
  if (decoder_) return decoder_->load(line, k)(0);
  const Place place = at(matrix, line, k);
  Variable element(cast(0, pointer_.dtype()));
  if_exists(place, [&] { element = pointer_.load(place.offset); });
  return element;
}

}  // namespace torch_vk::matmul
