// Attention over packed sequences, or over the blocks of a mask. Its work follows the tiles that take part.
#pragma once

#include "engines/attention/problem.h"

namespace torch_vk::attention {

// Fills `out`, and gives each query's logsumexp and, under a rule, its largest score.
std::pair<at::Tensor, at::Tensor> sparse_forward(const Problem& problem, const at::Tensor& out);

struct SparseGradients {
  at::Tensor of_logsumexp = {};           // may be absent
  std::optional<BlockMask> by_keys = {};  // the problem's blocks, listed for each block of keys

  // These receive the gradients, and may be absent.
  at::Tensor query, key, value;
  // For each learned element of the rule: the contiguous gradient of its tensor, which is added to, if it is
  // wanted.
  std::vector<std::optional<at::Tensor>> learned = {};
};

void sparse_backward(const Problem& problem, const Saved& saved, const SparseGradients& grads);

}  // namespace torch_vk::attention
