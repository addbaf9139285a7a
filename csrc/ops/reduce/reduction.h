// What the files of reduction operators share.
#pragma once

#include <ATen/native/ReduceOpsUtils.h>

#include "engines/rowwise/reduce.h"

namespace torch_vk {

// No dims means all of them.
inline DimSet reduced_dims(const at::Tensor& self, at::OptionalIntArrayRef dims) {
  return dims && !dims->empty() ? dim_set(*dims, self.dim()) : DimSet().set();
}

// Raises if a dim is repeated.
inline c10::DimVector reduced_shape(const at::Tensor& self, at::OptionalIntArrayRef dims, bool keepdim) {
  return at::meta::get_reduction_shape(self, dims.value_or(c10::IntArrayRef()), keepdim);
}

// Folds the elements, cast to the dtype of `out`, which may or may not keep the reduced dims.
void fold_into(const char* name, const Fold& fold, const at::Tensor& self, DimSet dims,
               const at::Tensor& out);

}  // namespace torch_vk
