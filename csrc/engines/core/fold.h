// How reductions and scans merge elements. No identity is needed: the first element starts the state.
#pragma once

#include "engines/core/user_formula.h"

namespace torch_vk {

class Fold {
 public:
  using Types = c10::SmallVector<ScalarType, 4>;
  using Combine = Values (*)(const Values& earlier, const Values& later);
  using Binary = Value (*)(Value earlier, Value later);

  // Sums each of several values. Float32 sums are compensated, so their error does not grow with length.
  static Fold sum(c10::ArrayRef<ScalarType> dtypes);

  // Associative; commutative too, unless it is only used in a scan.
  Fold(c10::ArrayRef<ScalarType> dtypes, Combine combine);
  Fold(ScalarType dtype, Binary binary);
  // The formula takes the earlier state and then the later one.
  Fold(c10::ArrayRef<ScalarType> dtypes, UserFormula::Source combine);

  // Over (value, position) in a row of this length. NaN beats every number; among equals the first wins.
  static Fold locating(ScalarType dtype, bool largest, int64_t length);

  // For scans over (key, value): merges the values of each run of equal keys, which must be sorted.
  static Fold by_run(ScalarType key, ScalarType value, Binary binary);

  const Types& state() const { return state_; }
  void add_to_key(Launch& launch) const;

  Values lift(const Values& element) const;
  Values combine(const Values& earlier, const Values& later) const;
  Values result(const Values& state) const;
  Values zeros() const;

  // The same fold, taking and giving whole states.
  Fold of_states() const;

  // Merges `next` into `state`, which holds nothing yet unless `started`.
  void absorb(Variables& state, Value started, const Values& next) const;

 private:
  explicit Fold(c10::ArrayRef<ScalarType> dtypes);

  Types state_;
  size_t visible_;  // the rest of the state is the rounding errors of sums
  bool whole_states_ = false;
  Combine combine_ = nullptr;
  Binary binary_ = nullptr;
  UserFormula::Source user_source_;
  mutable std::shared_ptr<UserFormula> user_formula_;  // of the launch that it was added to last
};

// Merges (size, position) pairs: the greater size, and on a tie the earlier position.
Values first_greatest(const Values& one, const Values& other);

// One tensor for each part of a state.
c10::SmallVector<at::Tensor, 4> state_tensors(const Fold& fold, c10::IntArrayRef shape, c10::Device device);

// Those tensors within a kernel, indexed as if flat.
class StateArray {
 public:
  StateArray(Launch& launch, c10::ArrayRef<at::Tensor> tensors, bool writes);

  bool defined() const { return !parts_.empty(); }
  Values load(Value offset) const;
  void store(Value offset, const Values& state) const;

 private:
  c10::SmallVector<Pointer, 4> parts_;
};

}  // namespace torch_vk
