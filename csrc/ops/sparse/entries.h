// What the sparse operators are made of. All work on a tensor's entries, in the coordinate layout.
#pragma once

#include "engines/core/fold.h"

namespace torch_vk::sparse {

using at::Tensor;

// A coordinate tensor that shares these.
Tensor from_entries(const Tensor& indices, const Tensor& values, c10::IntArrayRef sizes, bool coalesced);
// Any sparse layout as a coordinate tensor.
Tensor as_coordinates(const Tensor& self);
// Gives `out` the result, in its own dtype and sparse layout.
Tensor& assign(Tensor& out, const Tensor& result);

// int32 if all of them are compressed and have such indices.
ScalarType index_dtype_of(at::TensorList tensors);
// Changes only a compressed tensor.
Tensor& set_index_dtype(Tensor& out, ScalarType dtype);

// Each column of `indices` as a row-major position. An index out of range raises by the next read.
Tensor keys_of(const Tensor& indices, c10::IntArrayRef sizes);
inline Tensor keys_of(const Tensor& self) { return keys_of(self._indices(), self.sizes()); }

// Merges the entries that share their indices.
Tensor merged(const Tensor& indices, const Tensor& values, c10::IntArrayRef sizes, Fold::Binary combine);

// out[places[i]] = the fold of weights[i] * source[picks[i]], for matrices and rising places. It takes no
// memory for the products. `weights` may be absent, and rows that no place names keep what they have.
void fold_rows(const char* name, const Tensor& places, const Tensor& weights, const Tensor& source,
               const Tensor& picks, Fold::Binary combine, const Tensor& out);

// The values that a tensor of any layout has at these indices, which may be zeros.
Tensor values_at(const Tensor& self, const Tensor& indices);

// All pairs of positions where the two have the same key.
std::pair<Tensor, Tensor> matches(const Tensor& keys, const Tensor& rising_keys);

// Shaped so that it broadcasts over the dense dims of `values`.
Tensor per_entry(const Tensor& each, const Tensor& values);

}  // namespace torch_vk::sparse
