// Views that the gather and scatter operators share.
#pragma once

#include <ATen/core/Tensor.h>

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

}  // namespace torch_vk
