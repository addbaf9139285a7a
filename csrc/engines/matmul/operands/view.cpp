#include "engines/matmul/operands/view.h"

namespace torch_vk::matmul {

View::Place View::Place::operator+(const Place& other) const {
  Place sum{offset + other.offset, {}, own_size};
  for (size_t axis = 0; axis < coordinates.size(); ++axis)
    sum.coordinates.push_back(coordinates[axis] + other.coordinates[axis]);
  return sum;
}

View::View(Launch& launch, const Matrices& matrices, bool writes)
    : matrices_(&matrices),
      pointer_(launch.pointer(matrices.tensor, writes)),
      batch_(kernel_dims(launch, matrices.batch)),
      rows_(kernel_dims(launch, matrices.rows)),
      columns_(kernel_dims(launch, matrices.columns)),
      start_{launch.specialize(matrices.origin != 0) ? launch.index(matrices.origin) : 0, {}},
      table_(launch.reads(matrices.table)),
      depths_(launch.reads(matrices.depths)) {
  launch.specialize(matrices.axes.size());
  for (const Axis& axis : matrices.axes) {
    start_.coordinates.push_back(launch.index(axis.start));
    sizes_.push_back(launch.index(axis.size));
  }
  if (launch.specialize(matrices.weights.has_value())) decoder_.emplace(launch, matrices.weights.value());
}

Value View::depth(Value batch, Value terms) const {
  return has_depths() ? minimum(depths_.load(batch), terms) : terms;
}

View::Place View::batch(Value number) const {
  if (!table_.defined()) return start_ + share(batch_, number);
  Place place = start_ + share(batch_, table_.load({number, 0}));
  if (sizes_.empty()) return place;
  place.coordinates[0] = place.coordinates[0] + table_.load({number, 1});
  place.own_size = table_.load({number, 2});
  return place;
}

View::KernelDims View::kernel_dims(Launch& launch, const IndexDims& digits) {
  KernelDims kernel_dims;
  launch.specialize(digits.size());
  for (const IndexDim& digit : digits) {
    const bool on_axis = launch.specialize(digit.axis) >= 0;
    // A start and two digits make a coordinate. Offsets may wrap, since those that exist come out right.
    launch.will_reach(4 * digit.size * digit.step);
    kernel_dims.push_back({kernel_dims.empty() ? Divisor() : launch.divisor(digit.size),
                           launch.index(digit.stride), digit.axis,
                           on_axis ? launch.index(digit.step) : Value()});
  }
  return kernel_dims;
}

View View::pinned() const {
  View copy = *this;
  const auto pin = [](Value& handle) {
    if (handle.defined()) handle = torch_vk::pinned(handle);
  };
  for (KernelDim& dim : copy.columns_) {
    for (Value* handle : {&dim.size.size, &dim.size.multiplier, &dim.stride, &dim.step}) pin(*handle);
  }
  std::ranges::for_each(copy.sizes_, pin);
  copy.pointer_ = pointer_.advanced({});
  return copy;
}

View::Place View::share(const KernelDims& kernel_dims, Value number) const {
  Place place{0, Values(sizes_.size(), 0)};
  for (size_t i = kernel_dims.size(); i-- > 0;) {
    const KernelDim& dim = kernel_dims[i];
    Value digit = number;
    if (i > 0) std::tie(number, digit) = dim.size.divmod(number);
    place.offset = place.offset + digit * dim.stride;
    if (dim.axis >= 0) place.coordinates[dim.axis] = place.coordinates[dim.axis] + digit * dim.step;
  }
  return place;
}

void View::if_exists(const Place& place, Statements then) const {
  if (sizes_.empty()) return then();
  Value exists = true;
  for (size_t axis = 0; axis < sizes_.size(); ++axis)
    exists = exists &&
             is_within(place.coordinates[axis], place.own_size.defined() ? place.own_size : sizes_[axis]);
  when(exists, then);
}

Value View::load(Value matrix, Value line, Value k) const {
  if (decoder_) return decoder_->load(batch(matrix).offset + line, k, 1)(0);
  const Place place = at(matrix, line, k);
  Variable element(cast(0, pointer_.dtype()));
  if_exists(place, [&] { element = pointer_.load(place.offset); });
  return element;
}

}  // namespace torch_vk::matmul
