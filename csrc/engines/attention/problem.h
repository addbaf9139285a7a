// The operands of one attention.
#pragma once

#include <ATen/core/Tensor.h>

#include "backend/runtime/generator.h"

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

// What the way back starts from.
struct Saved {
  at::Tensor grad;
  at::Tensor out;
  at::Tensor logsumexp;
};

}  // namespace torch_vk::attention
