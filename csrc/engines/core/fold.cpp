#include "engines/core/fold.h"

#include <numeric>

#include "backend/runtime/allocator.h"

namespace torch_vk {
namespace {

bool is_compensated(ScalarType type) { return c10::toRealValueType(type) == c10::kFloat; }

// After an overflow or a NaN, the error term means nothing.
Value corrected(Value sum, Value error) {
  if (sum.is_complex())
    return make_complex(corrected(real(sum), real(error)), corrected(imag(sum), imag(error)));
  return sum + select(isfinite(error), error, 0);
}

template <bool kLargest>
Values better(const Values& a, const Values& b) {
  const Value tied = a[0] == b[0] || (isnan(a[0]) && isnan(b[0]));
  const Value second = select(tied, b[1] < a[1], isnan(b[0]) || (kLargest ? b[0] > a[0] : b[0] < a[0]));
  return {select(second, b[0], a[0]), select(second, b[1], a[1])};
}

}  // namespace

Fold::Fold(c10::ArrayRef<ScalarType> dtypes) : visible_(dtypes.size()) {
  for (const ScalarType dtype : dtypes) state_.push_back(compute_type(dtype));
}

Fold::Fold(c10::ArrayRef<ScalarType> dtypes, Combine combine) : Fold(dtypes) { combine_ = combine; }

Fold::Fold(ScalarType dtype, Binary binary) : Fold(dtype) { binary_ = binary; }

Fold::Fold(c10::ArrayRef<ScalarType> dtypes, UserFormula::Source combine) : Fold(dtypes) {
  user_source_ = std::move(combine);
}

Fold Fold::sum(c10::ArrayRef<ScalarType> dtypes) {
  Fold fold(dtypes);
  for (const ScalarType dtype : dtypes) {
    if (is_compensated(compute_type(dtype))) fold.state_.push_back(compute_type(dtype));
  }
  return fold;
}

Fold Fold::locating(ScalarType dtype, bool largest, int64_t length) {
  return {Types{dtype, length > INT32_MAX ? c10::kLong : c10::kInt}, largest ? better<true> : better<false>};
}

Fold Fold::by_run(ScalarType key, ScalarType value, Binary binary) {
  Fold fold(Types{key, value});
  fold.binary_ = binary;
  return fold;
}

void Fold::add_to_key(Launch& launch) const {
  launch.specialize(combine_);
  launch.specialize(binary_);
  if (user_source_) user_formula_ = user_source_.add_to(launch);
  launch.specialize(whole_states_ ? 0 : visible_);
  for (const ScalarType type : state_) launch.specialize(type);
}

Values Fold::lift(const Values& element) const {
  TORCH_INTERNAL_ASSERT(element.size() == (whole_states_ ? state_.size() : visible_));
  Values state;
  for (size_t i = 0; i < state_.size(); ++i) {
    // Through a variable, as an input's handle means nothing once its binding has ended.
    state.push_back(Variable(convert(i < element.size() ? element[i] : 0, state_[i])));
  }
  return state;
}

Values Fold::combine(const Values& earlier, const Values& later) const {
  if (combine_ != nullptr) return combine_(earlier, later);
  if (user_source_) {
    Values both = earlier;
    both.append(later.begin(), later.end());
    std::vector<size_t> all(state_.size());
    std::iota(all.begin(), all.end(), 0);
    return (*user_formula_)(both, all);
  }
  if (binary_ != nullptr) {
    const Value merged = binary_(earlier.back(), later.back());
    return state_.size() == 1 ? Values{merged}
                              : Values{later[0], select(earlier[0] == later[0], merged, later[1])};
  }
  Values sums;
  for (size_t i = 0; i < visible_; ++i) sums.push_back(earlier[i] + later[i]);
  for (size_t i = 0; i < visible_; ++i) {
    const size_t error = sums.size();
    if (is_compensated(state_[i]))
      sums.push_back(earlier[error] + later[error] + add_error(earlier[i], later[i]));
  }
  return sums;
}

Values Fold::result(const Values& state) const {
  if (whole_states_ || state.size() == visible_) return state;
  Values results;
  size_t error = visible_;
  for (size_t i = 0; i < visible_; ++i) {
    results.push_back(is_compensated(state_[i]) ? corrected(state[i], state[error++]) : state[i]);
  }
  return results;
}

Values Fold::zeros() const {
  Values state;
  for (const ScalarType type : state_) state.push_back(convert(0, type));
  return state;
}

Fold Fold::of_states() const {
  Fold fold = *this;
  fold.whole_states_ = true;
  return fold;
}

void Fold::absorb(Variables& state, Value started, const Values& next) const {
  // A sum starts from zero, which also turns -0 into 0 as the CPU does.
  const bool is_sum = combine_ == nullptr && binary_ == nullptr && !user_source_;
  Values merged = combine(state, next);
  for (size_t i = 0; !is_sum && i < merged.size(); ++i) merged[i] = select(started, merged[i], next[i]);
  state = merged;
}

Values first_greatest(const Values& one, const Values& other) {
  const Value takes = other[0] > one[0] || (other[0] == one[0] && other[1] < one[1]);
  return {select(takes, other[0], one[0]), select(takes, other[1], one[1])};
}

c10::SmallVector<at::Tensor, 4> state_tensors(const Fold& fold, c10::IntArrayRef shape, c10::Device device) {
  c10::SmallVector<at::Tensor, 4> tensors;
  for (const ScalarType type : fold.state()) tensors.push_back(new_tensor(shape, type, device));
  return tensors;
}

StateArray::StateArray(Launch& launch, c10::ArrayRef<at::Tensor> tensors, bool writes) {
  launch.specialize(tensors.size());
  for (const at::Tensor& tensor : tensors) parts_.push_back(launch.pointer(tensor, writes));
}

Values StateArray::load(Value offset) const {
  Values state;
  for (const Pointer& part : parts_) state.push_back(part.load(offset));
  return state;
}

void StateArray::store(Value offset, const Values& state) const {
  for (size_t i = 0; i < parts_.size(); ++i) parts_[i].store(offset, state[i]);
}

}  // namespace torch_vk
