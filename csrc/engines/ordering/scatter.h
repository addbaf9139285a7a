// The scatter engine: updates a tensor at indices that may repeat. It needs no float atomics, so it
// works in every dtype, and it applies repeats in their order unless told that it need not.
#pragma once

#include "engines/core/fold.h"

namespace torch_vk {

struct Scatter {
  const char* name;
  at::Tensor target;  // has the source's sizes outside `dim`
  int64_t dim;        // not negative
  at::Tensor index;   // has the source's rank, and broadcasts to it outside `dim`
  at::Tensor source;  // has at least one dim; may be expanded
  Negatives negatives = Negatives::kRefuse;
  bool distinct = false;  // a promise that no index repeats within a line

  // target = combine(target, source). Must be associative.
  void run(Fold::Binary combine) const;

  // The same as running a sum, but faster for 32- and 64-bit integers.
  void add() const;

  // Faster still for long lines of float32 on a GPU, whose rounding may then differ from run to run.
  // The same as add() under torch.use_deterministic_algorithms.
  void add_in_any_order() const;

  // The last of the repeats wins.
  void assign() const;
};

// Indices as places from 0 up. Those out of range become -1, and raise by the next read.
at::Tensor checked_places(const char* name, const at::Tensor& index, int64_t size,
                          Negatives negatives = Negatives::kRefuse);

}  // namespace torch_vk
