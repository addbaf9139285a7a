// bfloat16 vectors as float16, for matrix units that take only that.
#pragma once

#include <ATen/core/Tensor.h>

#include <deque>

namespace torch_vk::attention {

// Halves are scaled to below this power of two.
constexpr int kTopExponent = 15;

struct ScaledVectors {
  // Sets the flag in `unfit`, by sample and head of keys, where float16 cannot hold some vector exactly.
  ScaledVectors(const at::Tensor& vectors, const at::Tensor& unfit);

  at::Tensor halves;
  // For each vector, in the order of by_key_head: the power of two above its elements, or 0 if all are.
  at::Tensor bounds;
};

// What the sweeps of one problem share. Its blocks come with ever fewer keys, so the first one's serve all.
class Scaling {
 public:
  // The flags, which start as zeros.
  const at::Tensor& unfit(const at::Tensor& key);
  const ScaledVectors& of_keys(const at::Tensor& vectors);

 private:
  at::Tensor unfit_;
  std::deque<std::pair<at::Tensor, ScaledVectors>> known_;
};

}  // namespace torch_vk::attention
