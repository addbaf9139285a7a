// Attention whose memory grows as its operands do, and not as the matrix of scores.
#pragma once

#include "engines/attention/problem.h"

namespace torch_vk::attention {

// The result, and each query's logsumexp of scores.
std::pair<at::Tensor, at::Tensor> forward(const Problem& problem);

// The same for a problem that is checked, and may be sparse. `peaks` may be absent, and receives each query's
// largest score.
at::Tensor forward_into(const Problem& problem, const at::Tensor& out, const at::Tensor& peaks);

// The gradients of query, key, value and mask. The last takes the memory of one matrix of scores.
std::array<at::Tensor, 4> backward(const Problem& problem, const Saved& saved, std::array<bool, 4> wanted);

// Visits blocks of queries that are few enough for their pairs to be stored. `cut` takes the block's share of
// a tensor that has something for each query.
using Cut = c10::function_ref<at::Tensor(const at::Tensor&)>;
void each_block(const Problem& problem, c10::function_ref<void(const Problem& block, const Cut& cut)> visit);

// What dropout multiplies each weight by, as a whole matrix.
at::Tensor dropout_factors(const Problem& problem);

}  // namespace torch_vk::attention
