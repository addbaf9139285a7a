// The scan engine: gives each element the fold of all those up to it along one dim.
#pragma once

#include "engines/rowwise/reduce.h"

namespace torch_vk {

class Scan : public RowIteration {
 public:
  Scan(const char* name, c10::Device device, c10::IntArrayRef shape, int64_t dim)
      : RowIteration(name, device, shape, dim_set(dim, shape.size())) {}
  Scan(const char* name, const at::TensorBase& like, int64_t dim)
      : Scan(name, like.device(), like.sizes(), dim) {}

  // `element` may run several times for an element; `finish` runs once.
  void run(const Fold& fold, Keyed<Values()> element, Keyed<void(const Values&)> finish);
};

}  // namespace torch_vk
