// The scatter engine: updates a tensor at indices that may repeat. It needs no atomics, so it works
// in every dtype, and it applies repeats in their order, so it is deterministic.
#pragma once

#include "launch/fold.h"

namespace torch_vk {

struct Scatter {
  const char* name;
  at::Tensor target;  // has the source's sizes outside `dim`
  int64_t dim;        // not negative
  at::Tensor index;   // has the source's rank, and broadcasts to it outside `dim`
  at::Tensor source;  // has at least one dim; may be expanded
  Negatives negatives = Negatives::kRefuse;

  // target = combine(target, source). Must be associative.
  void run(Fold::Binary combine) const;

  // The last of the repeats wins.
  void assign() const;
};

}  // namespace torch_vk
