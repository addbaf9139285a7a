// The operands of one attention.
#pragma once

#include <ATen/core/Tensor.h>

#include "backend/runtime/generator.h"
#include "engines/core/user_formula.h"
#include "engines/matmul/operands/matrices.h"

namespace torch_vk::attention {

// For each sample, head and block of queries: how many blocks of keys it meets, and which. Both broadcast.
struct BlockList {
  at::Tensor counts, indices;
};

struct BlockMask {
  BlockList partial;  // where the rule decides which pairs take part
  BlockList whole;    // may be absent
  int64_t query_block, key_block;
};

// Sequences that lie end to end in one sample. The starts have one more entry, for the end of the last.
struct Sequences {
  static constexpr int64_t kUnbounded = -1;

  at::Tensor query_starts, key_starts;
  at::Tensor key_counts;  // may be absent. Of the keys in use
  int64_t most_queries, most_keys;
  int64_t before, after;  // how far a query sees from its own position
  bool aligns_ends;       // the last query is at the last key's position, and not the first at the first's
};

// A rule takes (score, sample, head, query, key). These are its results.
enum RuleResult : uint8_t {
  kTakesPart,
  kScore,
  kSlope,    // of that, by the score that it was given
  kLearned,  // from here on, for each element that it loads and that has a gradient: the offset and the slope
};

// Tensors are [sample, head, position, feature]. Several heads of `query` may share one of `key` and `value`.
struct Problem {
  at::Tensor query;
  at::Tensor key;
  at::Tensor value;
  at::Tensor mask;  // may be absent. Added to the scores, or true where a pair takes part
  bool causal = false;
  std::optional<double> given_scale = std::nullopt;
  double dropout = 0;
  RandomStream stream = {};
  double blank = 0;  // the result for a query that sees no key

  // A problem with either of these two is sparse. It has no `mask`, and is not `causal`.
  std::optional<Sequences> sequences = std::nullopt;
  std::optional<BlockMask> blocks = std::nullopt;
  UserFormula::Source rule = {};  // goes with the blocks
  bool transposed = false;        // the rule and dropout know the queries as keys, and the keys as queries

  // For a block of a larger problem: where its queries start, and how many queries and keys the whole has.
  struct Whole {
    int64_t first_query, queries, keys;
  };
  std::optional<Whole> part_of = std::nullopt;

  Whole whole() const { return part_of.value_or(Whole{0, query.size(2), key.size(2)}); }
  // Some positions of the queries, and the keys that they can see.
  Problem block(int64_t first, int64_t count) const;

  // One with the same layouts and like work for a tile, on which a form is chosen.
  Problem as_dense() const;

  void check() const;
  double scale() const { return given_scale.value_or(1 / std::sqrt(static_cast<double>(query.size(3)))); }
  int64_t group() const { return query.size(1) / key.size(1); }
  // The queries that share a head of keys, and the features of the longer kind of vector.
  int64_t rows() const { return query.size(2) * group(); }
  int64_t widest() const { return std::max(query.size(3), value.size(3)); }
  c10::DimVector per_query(int64_t width) const {
    return {query.size(0), query.size(1), query.size(2), width};
  }
};

// What the way back starts from.
struct Saved {
  at::Tensor grad;
  at::Tensor out;
  at::Tensor logsumexp;
};

// A tensor of four dims as a matrix for each sample and each of `key_heads`. Its rows are the positions, and
// within one, the heads that share that head of keys.
Matrices by_key_head(const at::Tensor& tensor, int64_t key_heads);

}  // namespace torch_vk::attention
