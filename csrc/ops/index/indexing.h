// What the gather and scatter operators share.
#pragma once

#include "backend/operators/overlap.h"
#include "engines/elementwise/map.h"

namespace torch_vk {

// The leading corner of `tensor` with these sizes, but whole along `dim`. A 0-dim tensor counts as 1-D.
inline at::Tensor cropped(const at::Tensor& tensor, c10::IntArrayRef sizes,
                          std::optional<int64_t> dim = std::nullopt) {
  if (tensor.dim() == 0) return tensor.unsqueeze(0);
  c10::DimVector corner(sizes);
  if (dim) corner[*dim] = tensor.size(*dim);
  return tensor.as_strided(corner, tensor.strides());
}

// A vector of indices, laid along one dim of `rank`.
inline at::Tensor along_dim(const at::Tensor& vector, int64_t dim, int64_t rank) {
  c10::DimVector sizes(rank, 1);
  if (rank > 0) sizes[dim] = vector.numel();
  return vector.view(sizes);
}

// The slices of `self` along `dim` that a vector of indices names.
at::Tensor select_slices(const char* name, const at::Tensor& self, int64_t dim, const at::Tensor& index,
                         Negatives negatives = Negatives::kRefuse);

inline void check_index_dtype(const char* name, const at::Tensor& index) {
  TORCH_CHECK(index.scalar_type() == c10::kLong || index.scalar_type() == c10::kInt, name,
              "(): Expected dtype int32 or int64 for index, but got ", index.scalar_type());
}

// What masked_fill and index_fill write into `target`.
inline Value filler_of(Map& map, const c10::Scalar& filler, const at::Tensor& target) {
  return map.scalar(filler, target.scalar_type());
}

inline Value filler_of(Map& map, const at::Tensor& filler, const at::Tensor& target) {
  TORCH_CHECK(filler.dim() == 0, map.name(),
              "_ only supports a 0-dimensional value tensor, but got tensor with ", filler.dim(),
              " dimension(s).");
  // Whether a complex number fits a real tensor depends on its value.
  if (filler.is_cpu() || (filler.is_complex() && !target.is_complex()))
    return filler_of(map, filler.item(), target);
  return map.input(*apart_from(target, filler), target.scalar_type());
}

// How often each of `size` places is named by a vector of indices, or the sum of their weights.
at::Tensor tally(const char* name, const at::Tensor& index, int64_t size, const at::Tensor& weights = {});

}  // namespace torch_vk
