// The three products of a convolution.
#pragma once

#include "ops/spatial/windows.h"

namespace torch_vk::spatial {

// Windows of the image, times the filters, give the response. Each of the three tensors can be computed
// from the other two, and those are all the forward and backward passes, transposed or not.
struct Convolution {
  at::Tensor image;     // (batch, groups * inputs, sizes...)
  at::Tensor filters;   // (groups * outputs, inputs, taps...)
  at::Tensor response;  // (batch, groups * outputs, counts...)
  at::Tensor bias;      // added to what is computed
  Windows windows;
  int64_t groups;

  int64_t inputs() const { return filters.size(1); }
  int64_t outputs() const { return filters.size(0) / groups; }
  c10::IntArrayRef taps() const { return filters.sizes().slice(2); }
  c10::DimVector all_windows() const { return concatenated(image.size(0), response.sizes().slice(2)); }

  // As in a depthwise convolution, which would leave a tile of the product nearly empty.
  bool has_thin_groups() const { return inputs() * outputs() <= 8; }
};

enum class Unknown : uint8_t { kImage, kFilters, kResponse };

// Of a layer's output and of its gradients. The tensors may be traced ones.
c10::MemoryFormat format_of_results(const at::Tensor& input, const at::Tensor& weight);

// A layer that is not transposed, with its output in any layout.
void convolve_into(const at::Tensor& out, const at::Tensor& input, const at::Tensor& weight,
                   const std::optional<at::Tensor>& bias, const std::vector<int64_t>& stride,
                   const std::vector<int64_t>& padding, const std::vector<int64_t>& dilation, int64_t groups);

// The shapes must agree.
void solve_by_product(const Convolution& it, Unknown unknown);
void solve_directly(const Convolution& it, Unknown unknown);
// For a depthwise convolution with small filters, on a GPU. False if this is none.
bool try_in_strips(const Convolution& it, Unknown unknown);

}  // namespace torch_vk::spatial
