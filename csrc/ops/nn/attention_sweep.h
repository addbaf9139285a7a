// A launch of attention: which pairs of queries and keys each workgroup meets, and what their scores are.
//
// The queries of all heads that share a key head count as one sequence, position by position, so that they
// share its tiles. Long or few sweeps are cut into parts, whose results the caller merges.
#pragma once

#include "engines/matmul/attention_tiles.h"
#include "engines/random.h"
#include "ops/nn/attention.h"

namespace torch_vk::attention {

class Dropout {
 public:
  Dropout(Launch& launch, const Problem& problem);

  // `position` gives the weight's row-major position in the whole matrix.
  Value apply(Value weight, c10::function_ref<Value()> position) const;

 private:
  bool active_;
  Random random_;
  Value probability_;
  Value factor_;
};

class Sweep : public Launch {
 public:
  enum Side : uint8_t { kQueries, kKeys };

  // Each of the own rows gets `width` sums.
  Sweep(const char* name, const Problem& problem, Side own, int64_t width);

  int64_t parts() const { return parts_; }

  // For a result of four dims: a view of it with the part in front, or new room for each part's share.
  at::Tensor share_of(const at::Tensor& result) const;

  void run(Keyed<void(const Tiles&)> formula);

  // All below is for the formula. Rows and others count from the start of the current tiles.
  void each_tile(Statements body);

  // The dot products of the pairs' vectors in two arrays.
  void multiply(const Tiles& tiles, const Array& of_queries, const Array& of_keys,
                const LocalArray& pairs) const;
  void multiply_queries_by_keys(const Tiles& tiles, const LocalArray& pairs) const {
    multiply(tiles, queries_, keys_, pairs);
  }
  void accumulate(const Tiles& tiles, const LocalArray& weights, const Array& of_others) const;

  // -inf for a pair that is masked or out of range.
  Value score(Value row, Value other, Value dot) const;
  Value dropped(Value row, Value other, Value weight) const;
  // From an array of width 1.
  Value of_query(const Array& numbers, Value row, Value other) const;

  // These take an array from share_of.
  void store_sums(const Tiles& tiles, const Array& result) const;
  void store_for_row(const Tiles& tiles, const Array& result, Value row, Value number) const;

  const Array& queries() const { return queries_; }
  const Array& keys() const { return keys_; }
  Value scale() const { return scale_; }

 private:
  Side others() const { return own_ == kQueries ? kKeys : kQueries; }
  Value number(Side side, Value row, Value other) const;
  Value count(Side side) const { return side == kQueries ? query_count_ : keys_.size(2); }
  Values coordinates(Side side, Value number, Value feature) const;
  Vector vector(const Array& array, Side side, Value number, Value first_feature = 0) const;
  void store(const Array& result, Value row, Value column, Value element) const;

  Side own_;
  Spans spans_;
  Dropout dropout_;
  Array queries_, keys_, mask_;
  Value scale_;
  Value reach_;  // how far past its own position a query sees
  Value query_count_, part_length_;
  Divisor group_, column_tiles_, own_tiles_, heads_, samples_;
  Grid grid_{};
  int64_t parts_;

  // The workgroup's place, while the kernel is generated.
  Value part_, sample_, head_, first_row_, first_column_, first_other_;
};

}  // namespace torch_vk::attention
