// The sorting engine: a stable merge sort that is parallel within each row.
#pragma once

#include "launch/launch.h"

namespace torch_vk {

// The order of torch.sort: NaN is above everything.
Value sorts_before(Value a, Value b);

// Writes the sorted keys, and where along `dim` each came from. All three have one shape, and any strides.
void sort_rows(const char* name, const at::Tensor& keys, int64_t dim, bool descending,
               const at::Tensor& sorted, const at::Tensor& origins);

}  // namespace torch_vk
