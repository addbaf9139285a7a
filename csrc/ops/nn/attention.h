// Attention that never stores the matrix of scores.
#pragma once

#include <ATen/core/Tensor.h>

#include "backend/generator.h"

namespace torch_vk::attention {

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

  void check() const;
  double scale() const { return given_scale.value_or(1 / std::sqrt(static_cast<double>(query.size(3)))); }
  int64_t group() const { return query.size(1) / key.size(1); }
  c10::DimVector per_query(int64_t width) const {
    return {query.size(0), query.size(1), query.size(2), width};
  }
};

// The result, and each query's logsumexp of scores.
std::pair<at::Tensor, at::Tensor> forward(const Problem& problem);

// What the way back starts from.
struct Saved {
  at::Tensor grad;
  at::Tensor out;
  at::Tensor logsumexp;
};

// The gradients of query, key, value and mask. The last takes the memory of one matrix of scores.
std::array<at::Tensor, 4> backward(const Problem& problem, const Saved& saved, std::array<bool, 4> wanted);

// What dropout multiplies each weight by, as a whole matrix.
at::Tensor dropout_factors(const Problem& problem);

}  // namespace torch_vk::attention
