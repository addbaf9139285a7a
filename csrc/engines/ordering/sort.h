// The sorting engine: a stable merge sort that is parallel within each row. On a GPU its first runs are
// sorted in workgroup memory.
#pragma once

#include "launch/launch.h"

namespace torch_vk {

// The order of torch.sort: NaN is above everything.
Value sorts_before(Value a, Value b);

// Writes the sorted keys, and where along `dim` each came from. All three may have any strides.
// Outputs that are shorter along `dim` get the first of each row, for less work.
void sort_rows(const char* name, const at::Tensor& keys, int64_t dim, bool descending,
               const at::Tensor& sorted, const at::Tensor& origins);

struct SortedRows {
  at::Tensor keys;
  at::Tensor origins;
};

// The same in rising order, into new tensors.
SortedRows sorted_rows(const char* name, const at::Tensor& keys, int64_t dim);

}  // namespace torch_vk
