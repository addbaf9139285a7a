// Softmax over the tiles of a sweep. For attention's two passes.
#pragma once

#include "engines/attention/sweep.h"

namespace torch_vk::attention {

// Room for one number for each query, in the type of sums.
at::Tensor new_per_query(const Problem& problem);

// For each query, the average of the weights' gradients under the weights, less the logsumexp's own gradient.
at::Tensor mean_gradients(const Problem& problem, const Saved& saved, const at::Tensor& of_logsumexp = {});

// Keeps -inf from meeting itself in a row that has seen no key.
inline Value offset_for(Value peak) { return select(peak == -kInfinity, 0, peak); }

// The factor that normalizes a row's sums, and its logsumexp.
std::pair<Value, Value> conclude(Value peak, Value total, Value blank);

// The sum of each row's weights so far. Each thread keeps that of its own pairs.
class Totals {
 public:
  Totals(Sweep& sweep, const AttentionMma& tiles);

  // Scales the total, and adds the row's weights.
  void add(const Sweep::Row& row, Value factor, const LocalArray& weights) const;
  void finish(c10::function_ref<void(const Sweep::Row&, Value total)> use) const;

 private:
  const AttentionMma& tiles_;
  LocalArray totals_;
  std::optional<LocalArray> errors_;  // of a long sum's rounding
};

// Softmax over the tiles seen so far.
class RunningSoftmax {
 public:
  RunningSoftmax(Sweep& sweep, const AttentionMma& tiles);

  // Turns a tile's dot products into weights, and brings the earlier sums to their scale.
  void advance(const LocalArray& pairs) const;

  const LocalArray peaks, factors;
  const Totals totals;

 private:
  const Sweep& sweep_;
  const AttentionMma& tiles_;
  const LocalArray candidates_;
};

}  // namespace torch_vk::attention
