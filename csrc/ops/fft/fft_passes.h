// The discrete Fourier transform along one dim, in O(n log n) for every length.
#pragma once

#include <ATen/core/Tensor.h>

namespace torch_vk::fft {

// Of a complex tensor, without normalisation. The result is contiguous; for a length of 1 it may be `x`.
at::Tensor transform(const at::Tensor& x, int64_t dim, bool forward);

}  // namespace torch_vk::fft
