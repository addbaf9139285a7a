// A launch of attention: which pairs of queries and keys each workgroup meets, and what their scores are.
//
// The queries of all heads that share a key head count as one sequence, position by position, so that they
// share its tiles. Long or few sweeps are cut into parts, whose results the caller merges.
#pragma once

#include <deque>

#include "engines/attention/dropout.h"
#include "engines/attention/mma.h"
#include "engines/attention/route.h"
#include "engines/attention/scaled_vectors.h"

namespace torch_vk::attention {

// Into how many parts the keys are cut. It sets the order of sums, so it does not depend on the candidate.
int64_t parts_of(const Problem& problem, const Form& form);

// For a result of four dims: a view of it with the part in front, or new room for each part's share.
// Rows that lie in no sequence will be zeros.
at::Tensor shares_of(const Problem& problem, const at::Tensor& result, int64_t parts);

// Room for a number for each pair, whose rows hold whole tiles.
at::Tensor new_pair_matrix(const Problem& problem, ScalarType dtype);

class Sweep : public Launch {
 public:
  using Row = AttentionMma::Row;

  // Calls `launch` with a sweep in which each row has `width` sums. Where bfloat16 is scaled to float16, a
  // second call follows, whose sweep does over the heads that float16 could not hold.
  static void each(const char* name, const Problem& problem, const Form& form, int64_t width,
                   Scaling& scaling, c10::function_ref<void(Sweep&)> launch);

  // For a tensor with a vector for each query, or for each key.
  Features query_features(const at::Tensor& tensor);
  Features key_features(const at::Tensor& tensor);

  // For a matrix from new_pair_matrix, which may be absent.
  Array writes_pairs(const at::Tensor& matrix);

  bool in_runs() const { return earlier_runs_.defined(); }

  void run(Keyed<void(const AttentionMma&)> formula);

  // All below is for the formula. A thread's pairs in a row are neighbours, and `j` counts them.
  // Lanes that keep their numbers from tile to tile.
  LocalArray new_running_lanes();
  // From an array of width 1.
  LocalArray read_for_rows(const Array& numbers) const;
  // Likewise for the key of a pair.
  Value read_for_key(const Array& numbers, Value j) const;
  void each_tile(Statements body);
  // The rest of the part's tiles, which a causal mask hides.
  void each_hidden_tile(Statements body);
  void each_pair(const Row& row, c10::function_ref<void(Value j, Value pair)> body) const;

  // The dot products of the pairs' vectors.
  void multiply(const Features& of_queries, const Features& of_keys, const LocalArray& pairs) const;
  void multiply_queries_by_keys(const LocalArray& pairs) const { multiply(queries_, keys_, pairs); }
  void accumulate(const LocalArray& weights, const Features& of_keys) const;

  // A pair that is masked, or whose key is out of range, scores -inf. The rule may give further results.
  struct Scored {
    Value j, pair, score;
    Values further;
  };
  void each_score(const Row& row, const LocalArray& dots, c10::function_ref<void(const Scored&)> body,
                  UserFormula::Results further = {}) const;
  Value scale() const { return scale_; }
  // Dropout's bits for this thread's pairs.
  Value kept(const Row& row) const;
  Value dropped(Value number, Value kept, Value j) const { return dropout_.apply(number, kept, j); }

  // Into an array from writes_pairs.
  void store_pairs(const Array& matrix, const Row& row, c10::function_ref<Value(Value pair)> number) const;
  // Into an array that has a number for each pair.
  void store_pair(const Array& matrix, const Row& row, Value j, Value number) const;
  // These take an array from shares_of.
  void store_sums(const Array& result) const;
  void store_for_row(const Array& result, const Row& row, Value number) const;

 private:
  // With a `scaling`, a sweep on the matrix units sets its flags, and another skips the heads without one.
  Sweep(const char* name, const Problem& problem, const Form& form, int64_t width, Scaling* scaling);

  bool is_scaled() const { return scaling_ != nullptr && spans_.kind == Form::kOnUnits; }
  Features features(const at::Tensor& tensor, const at::Tensor& bounds = {});
  Value first_key() const { return first_other_ + tiles_->across() * literal(spans_.other); }
  Values coordinates(Value query, Value last) const;
  Value existing_row(const Row& row) const { return minimum(first_row_ + row.number, end_row_ - 1); }
  Value existing_key(Value j) const { return minimum(first_key() + j, end_key_ - 1); }
  Value plain_score(const Row& row, Value j, Value dot) const;
  Values rule_arguments(const Row& row, Value j, Value score) const;
  Value pairs_taking_part(const Row& row) const;
  Vectors keys_in_tile(const Features& of_keys) const { return {of_keys, batch_, first_other_, end_key_}; }
  std::pair<Value, Value> visible_steps() const;
  void store(const Array& result, Value row, Value column, Value element, Value doubtful = {}) const;

  Specialized<Spans> spans_;
  Scaling* scaling_;
  at::Tensor unfit_;
  int64_t key_heads_;
  std::deque<Matrices> matrices_;  // that views refer to
  std::unique_ptr<Route> route_;
  std::shared_ptr<UserFormula> rule_;
  bool transposed_;  // NOLINT(custom-unkeyed-choice): the constructor keys it
  Dropout dropout_;
  Features queries_, keys_;
  Array mask_;
  Pointer unfit_flags_, earlier_runs_;
  Value scale_;
  Value first_query_, key_count_, part_length_;
  Divisor column_tiles_, own_tiles_, heads_, batches_;
  LoopSegments segments_;

  // While the kernel is generated.
  std::unique_ptr<AttentionMma> tiles_;
  std::vector<LocalArray> running_lanes_;
  Value part_, batch_, sample_, head_, first_row_, end_row_, first_column_;
  Value first_other_, end_key_, tile_is_whole_;
};

}  // namespace torch_vk::attention
