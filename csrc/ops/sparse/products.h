// What the products with a sparse factor share.
#pragma once

#include "ops/sparse/entries.h"

namespace torch_vk::sparse {

void check_factors(const Tensor& left, const Tensor& right, int64_t rank);

// For terms of a sum, which round only once they are added up.
inline Tensor unrounded(const Tensor& tensor) {
  return c10::isReducedFloatingType(tensor.scalar_type()) ? tensor.to(c10::kFloat) : tensor;
}

// Of two matrices or two batches of them.
Tensor sparse_times_dense(const Tensor& left, const Tensor& right);

// For each entry of a batch of patterns, its row of `left` times its column of `right`.
Tensor sampled_products(const Tensor& rows, const Tensor& columns, const Tensor& left, const Tensor& right);
// The same for one pattern, given by its coordinates.
inline Tensor sampled_products(const Tensor& indices, const Tensor& left, const Tensor& right) {
  return sampled_products(indices.narrow(0, 0, 1), indices.narrow(0, 1, 1), left.unsqueeze(0),
                          right.unsqueeze(0))[0];
}

}  // namespace torch_vk::sparse
