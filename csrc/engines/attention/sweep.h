// A launch of attention: which pairs of queries and keys each workgroup meets, and what their scores are.
//
// The queries of all heads that share a key head count as one sequence, position by position, so that they
// share its tiles. Long or few sweeps are cut into parts, whose results the caller merges.
#pragma once

#include "engines/attention/mma.h"
#include "engines/attention/problem.h"
#include "engines/core/random.h"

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

// A tensor with a vector for each query or key.
struct Features {
  Array array;
  Packing packing;
  // NOLINTNEXTLINE(custom-unkeyed-choice): Sweep::features keys it
  int most = 0;  // at least their number, on the matrix units
};

class Sweep : public Launch {
 public:
  enum Side : uint8_t { kQueries, kKeys };
  using Row = AttentionMma::Row;

  // One number for each query of the current tiles.
  class PerQuery {
   public:
    // Takes an array of width 1, which may be absent. Lives from before each_tile().
    PerQuery(Sweep& sweep, const Array& numbers);
    Value at(const Row& row, Value other) const;

   private:
    friend class Sweep;
    void stage() const;

    const Sweep& sweep_;
    const Array& numbers_;
    std::optional<LocalArray> staged_;
  };

  // Each of the own rows gets `width` sums.
  Sweep(const char* name, const Problem& problem, const Form& form, Side own, int64_t width);

  Features features(const at::Tensor& tensor);

  int64_t parts() const { return parts_; }
  bool in_runs() const { return earlier_runs_.defined(); }

  // For a result of four dims: a view of it with the part in front, or new room for each part's share.
  at::Tensor share_of(const at::Tensor& result) const;

  void run(Keyed<void(const AttentionMma&)> formula);

  // All below is for the formula. Rows and others count from the start of the current tiles.
  // Lanes that keep their numbers from tile to tile; up to three.
  LocalArray new_running_lanes();
  void each_tile(Statements body);

  // The dot products of the pairs' vectors.
  void multiply(const Features& of_queries, const Features& of_keys, const LocalArray& pairs) const;
  void multiply_queries_by_keys(const LocalArray& pairs) const { multiply(queries_, keys_, pairs); }
  void accumulate(const LocalArray& weights, const Features& of_others) const;

  // -inf for a pair that is masked, or whose other is out of range.
  Value score(const Row& row, Value other, Value dot) const;
  Value dropped(const Row& row, Value other, Value weight) const;

  // Into a whole matrix of scores, which may be absent.
  void store_for_pair(const Array& matrix, const Row& row, Value other, Value number) const;
  // These take an array from share_of.
  void store_sums(const Array& result, Value factor) const;
  void store_for_row(const Array& result, const Row& row, Value number) const;

  const Features& vectors_of(Side side) const { return side == kQueries ? queries_ : keys_; }
  Side others() const { return own_ == kQueries ? kKeys : kQueries; }
  Value scale() const { return scale_; }

 private:
  Value number(Side side, const Row& row, Value other) const;
  Value count(Side side) const { return side == kQueries ? query_count_ : keys_.array.size(2); }
  Values coordinates(Side side, Value number, Value feature) const;
  Value position_of(Value query) const { return grouped_ ? group_.divmod(query).first : query; }
  Value sees(const Row& row, Value other) const;
  Vector vector(const Features& features, Side side, Value number, Value first_feature = 0) const;
  void store(const Array& result, Value row, Value column, Value element) const;

  Side own_;
  Spans spans_;
  Dropout dropout_;
  Features queries_, keys_;
  Array mask_;
  Pointer earlier_runs_;
  Value scale_;
  Value reach_;  // how far past its own position a query sees
  Value query_count_, part_length_;
  bool grouped_;  // NOLINT(custom-unkeyed-choice): the constructor keys it
  Divisor group_, column_tiles_, own_tiles_, heads_, samples_;
  LoopSegments legs_;
  int64_t parts_;

  // While the kernel is generated.
  std::unique_ptr<AttentionMma> tiles_;
  std::vector<const PerQuery*> per_query_;
  std::vector<LocalArray> running_lanes_;
  Value part_, sample_, head_, first_row_, first_column_, first_other_;
};

}  // namespace torch_vk::attention
