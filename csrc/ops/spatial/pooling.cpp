// Max and average pooling, over sliding or adaptive windows.
#include <ATen/native/Pool.h>

#include "backend/operators/registration.h"
#include "backend/runtime/allocator.h"
#include "ops/spatial/pools.h"

namespace torch_vk::pooling_ops {
namespace {

namespace meta = at::meta;
using namespace spatial;
using Sizes = c10::IntArrayRef;
using Pair = std::tuple<at::Tensor, at::Tensor>;

c10::DimVector pooled_sizes(const char* name, const at::Tensor& self, const Windows& windows,
                            bool ceil_mode) {
  check_images(name, self, windows.size());
  c10::DimVector sizes(self.sizes());
  for (size_t axis = 0; axis < windows.size(); ++axis) {
    const Window& it = windows[axis];
    int64_t& size = sizes[sizes.size() - windows.size() + axis];
    size = at::native::pooling_output_shape(size, it.taps, it.padding, it.stride, it.dilation, ceil_mode);
    TORCH_CHECK(it.padding <= it.taps / 2, name,
                ": pad should be smaller than or equal to half of kernel size");
    TORCH_CHECK(size > 0, name, ": Output size is too small for an input of shape ", self.sizes());
  }
  return sizes;
}

at::Tensor fresh(const at::Tensor& like, Sizes sizes, ScalarType dtype, bool keeps_format) {
  return new_tensor(sizes, dtype, like.device(),
                    keeps_format ? like.suggest_memory_format() : c10::MemoryFormat::Contiguous);
}

void max_pool2d(const at::Tensor& self, Sizes taps, Sizes stride, Sizes padding, Sizes dilation,
                bool /*ceil_mode*/, const at::Tensor& out, const at::Tensor& indices) {
  const char* name = "max_pool2d";
  Pool{name, 2, make_windows(name, 2, taps, stride, padding, dilation)}.max(self, out, indices);
}

void max_pool2d_backward(const at::Tensor& grad, const at::Tensor& /*self*/, Sizes taps, Sizes stride,
                         Sizes padding, Sizes dilation, bool /*ceil_mode*/, const at::Tensor& indices,
                         const at::Tensor& out) {
  const char* name = "max_pool2d_backward";
  Pool{name, 2, make_windows(name, 2, taps, stride, padding, dilation)}.max_backward(grad, indices, out);
}

// Channels stay last even without a batch.
at::Tensor fresh_volumes(const at::Tensor& like, Sizes sizes, ScalarType dtype) {
  if (like.dim() == 5) return fresh(like, sizes, dtype, true);
  if (like.is_contiguous() || !like.movedim(0, -1).is_contiguous()) return fresh(like, sizes, dtype, false);
  return new_tensor(concatenated(1, sizes), dtype, like.device(), c10::MemoryFormat::ChannelsLast3d)
      .squeeze_(0);
}

Pair max_pool3d(const at::Tensor& self, Sizes taps, Sizes stride, Sizes padding, Sizes dilation,
                bool ceil_mode) {
  const char* name = "max_pool3d";
  const Pool pool{name, 3, make_windows(name, 3, taps, stride, padding, dilation)};
  const c10::DimVector sizes = pooled_sizes(name, self, pool.windows, ceil_mode);
  const at::Tensor out = fresh_volumes(self, sizes, self.scalar_type());
  const at::Tensor indices = fresh_volumes(self, sizes, c10::kLong);
  pool.max(self, out, indices);
  return {out, indices};
}

at::Tensor max_pool3d_backward(const at::Tensor& grad, const at::Tensor& self, Sizes taps, Sizes stride,
                               Sizes padding, Sizes dilation, bool ceil_mode, const at::Tensor& indices) {
  const char* name = "max_pool3d_backward";
  const Pool pool{name, 3, make_windows(name, 3, taps, stride, padding, dilation)};
  check_tensor(name, "a gradient", grad, pooled_sizes(name, self, pool.windows, ceil_mode),
               self.scalar_type());
  at::Tensor out = fresh_volumes(self, self.sizes(), self.scalar_type());
  pool.max_backward(grad, indices, out);
  return out;
}

template <size_t kRank>
void avg_pool(const at::Tensor& self, Sizes taps, Sizes stride, Sizes padding, bool /*ceil_mode*/,
              bool counts_padding, std::optional<int64_t> divisor, const at::Tensor& out) {
  const char* name = kRank == 2 ? "avg_pool2d" : "avg_pool3d";
  Pool{name, kRank, make_windows(name, kRank, taps, stride, padding, 1), counts_padding, divisor}.average(
      self, out);
}

template <size_t kRank>
void avg_pool_backward(const at::Tensor& grad, const at::Tensor& /*self*/, Sizes taps, Sizes stride,
                       Sizes padding, bool /*ceil_mode*/, bool counts_padding, std::optional<int64_t> divisor,
                       const at::Tensor& out) {
  const char* name = kRank == 2 ? "avg_pool2d_backward" : "avg_pool3d_backward";
  Pool{name, kRank, make_windows(name, kRank, taps, stride, padding, 1), counts_padding, divisor}
      .average_backward(grad, out);
}

template <size_t kRank>
void adaptive_max_pool(const at::Tensor& self, Sizes /*sizes*/, const at::Tensor& out,
                       const at::Tensor& indices) {
  const char* name = kRank == 2 ? "adaptive_max_pool2d" : "adaptive_max_pool3d";
  check_dtype(name, self.scalar_type(), kFloats);
  Pool{name, kRank}.max(self, out, indices);
}

template <size_t kRank>
void adaptive_max_pool_backward(const at::Tensor& grad, const at::Tensor& /*self*/, const at::Tensor& indices,
                                const at::Tensor& out) {
  Pool{kRank == 2 ? "adaptive_max_pool2d_backward" : "adaptive_max_pool3d_backward", kRank}.max_backward(
      grad, indices, out);
}

template <size_t kRank>
at::Tensor adaptive_avg_pool(const at::Tensor& self, Sizes sizes) {
  const char* name = kRank == 2 ? "adaptive_avg_pool2d" : "adaptive_avg_pool3d";
  check_images(name, self, kRank, /*needs_channels=*/kRank == 3 && self.dim() == 5);
  TORCH_CHECK(sizes.size() == kRank, name, ": output_size must be ", kRank, " numbers");
  TORCH_CHECK(std::ranges::min(sizes) >= 0, name,
              ": elements of output_size must be greater than or equal to 0");
  check_dtype(name, self.scalar_type(), kFloats);
  at::Tensor out = fresh(self, with_last(self.sizes(), sizes), self.scalar_type(), kRank == 2);
  Pool{name, kRank}.average(self, out);
  return out;
}

template <size_t kRank>
at::Tensor adaptive_avg_pool_backward(const at::Tensor& grad, const at::Tensor& self) {
  const char* name = kRank == 2 ? "adaptive_avg_pool2d_backward" : "adaptive_avg_pool3d_backward";
  check_images(name, grad, kRank, /*needs_channels=*/grad.dim() == kRank + 2);
  at::Tensor out = fresh(self, self.sizes(), self.scalar_type(), kRank == 2);
  Pool{name, kRank}.average_backward(grad, out);
  return out;
}

// The public out= forms have kernels of their own, under names that differ from the functional ones'.
at::Tensor& assign(at::Tensor& out, const at::Tensor& result) {
  prepare_out(out, result.sizes(), result.options());
  return out.copy_(result);
}

template <size_t kRank>
at::Tensor& adaptive_avg_pool_out(const at::Tensor& self, Sizes sizes, at::Tensor& out) {
  return assign(out, adaptive_avg_pool<kRank>(self, sizes));
}

at::Tensor& adaptive_avg_pool3d_backward_out(const at::Tensor& grad, const at::Tensor& self,
                                             at::Tensor& out) {
  return assign(out, adaptive_avg_pool_backward<3>(grad, self));
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  structured<meta::structured_max_pool2d_with_indices, 2>(m, "max_pool2d_with_indices", max_pool2d);
  structured<meta::structured_max_pool2d_with_indices_backward>(m, "max_pool2d_with_indices_backward",
                                                                max_pool2d_backward);
  unstructured(m, "max_pool3d_with_indices", max_pool3d);
  unstructured(m, "max_pool3d_with_indices_backward", max_pool3d_backward);

  structured<meta::structured_avg_pool2d>(m, "avg_pool2d", avg_pool<2>);
  structured<meta::structured_avg_pool3d>(m, "avg_pool3d", avg_pool<3>);
  structured<meta::structured_avg_pool2d_backward>(m, "avg_pool2d_backward", avg_pool_backward<2>);
  structured<meta::structured_avg_pool3d_backward>(m, "avg_pool3d_backward", avg_pool_backward<3>);

  structured<meta::structured_adaptive_max_pool2d, 2>(m, "adaptive_max_pool2d", adaptive_max_pool<2>);
  structured<meta::structured_adaptive_max_pool3d, 2>(m, "adaptive_max_pool3d", adaptive_max_pool<3>);
  structured<meta::structured_adaptive_max_pool2d_backward>(m, "adaptive_max_pool2d_backward",
                                                            adaptive_max_pool_backward<2>);
  structured<meta::structured_adaptive_max_pool3d_backward>(m, "adaptive_max_pool3d_backward",
                                                            adaptive_max_pool_backward<3>);

  m.impl("_adaptive_avg_pool2d", adaptive_avg_pool<2>);
  m.impl("_adaptive_avg_pool3d", adaptive_avg_pool<3>);
  m.impl("_adaptive_avg_pool2d_backward", adaptive_avg_pool_backward<2>);
  m.impl("_adaptive_avg_pool3d_backward", adaptive_avg_pool_backward<3>);
  m.impl("adaptive_avg_pool2d.out", adaptive_avg_pool_out<2>);
  m.impl("adaptive_avg_pool3d.out", adaptive_avg_pool_out<3>);
  m.impl("adaptive_avg_pool3d_backward.grad_input", adaptive_avg_pool3d_backward_out);
}

}  // namespace torch_vk::pooling_ops
