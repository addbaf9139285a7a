// Max unpooling and fractional max pooling, which both put values at places that only indices tell.
#include <ATen/native/FractionalMaxPooling.h>

#include "backend/operators/registration.h"
#include "backend/runtime/allocator.h"
#include "engines/ordering/scatter.h"
#include "ops/spatial/pools.h"

namespace torch_vk::unpooling_ops {
namespace {

namespace meta = at::meta;
using namespace spatial;
using Sizes = c10::IntArrayRef;

// Into the zeros of `out`, whose last `rank` dims must be viewable as one.
Scatter within_channels(const char* name, int64_t rank, const at::Tensor& values, const at::Tensor& indices,
                        const at::Tensor& out) {
  check_dtype(name, values.scalar_type(), kFloats);
  check_tensor(name, "indices", indices, values.sizes(), c10::kLong);
  return {name, out.zero_().flatten(-rank), out.dim() - rank, indices.flatten(-rank), values.flatten(-rank)};
}

at::Tensor max_unpool(const char* name, size_t rank, const at::Tensor& self, const at::Tensor& indices,
                      Sizes sizes) {
  TORCH_CHECK(sizes.size() == rank, name, ": There should be exactly ", rank,
              " elements in output_size, but got ", sizes);
  check_images(name, self, rank);
  at::Tensor out = new_tensor(with_last(self.sizes(), sizes), self.scalar_type(), self.device(),
                              rank == 2 ? self.suggest_memory_format() : c10::MemoryFormat::Contiguous);
  within_channels(name, static_cast<int64_t>(rank), self, indices, out).assign();
  return out;
}

at::Tensor max_unpool2d(const at::Tensor& self, const at::Tensor& indices, Sizes sizes) {
  return max_unpool("max_unpool2d", 2, self, indices, sizes);
}

at::Tensor max_unpool3d(const at::Tensor& self, const at::Tensor& indices, Sizes sizes, Sizes stride,
                        Sizes padding) {
  TORCH_CHECK(stride.size() == 3 && padding.size() == 3,
              "max_unpool3d: stride and padding must be three numbers each");
  TORCH_CHECK(std::ranges::min(stride) > 0,
              "max_unpool3d: strides should be greater than zero, but got stride: ", stride);
  return max_unpool("max_unpool3d", 3, self, indices, sizes);
}

// Windows lie evenly, shifted by a random fraction of their spacing, and the last one touches the end.
template <int kRank>
void fractional_max_pool(const at::Tensor& self, Sizes taps, Sizes counts, const at::Tensor& samples,
                         const at::Tensor& out, const at::Tensor& indices) {
  const char* name = kRank == 2 ? "fractional_max_pool2d" : "fractional_max_pool3d";
  at::native::fractional_max_pool_check_shape<kRank>(self, samples);
  const ScalarType dtype = self.scalar_type();
  check_dtype(name, dtype, kFloats);
  TORCH_CHECK(std::ranges::min(taps) > 0, name, ": kernel size must be greater than zero, but got ", taps);
  Stencil stencil(name, as_batch(out, kRank), taps);
  const Array shifts = stencil.reads(samples);
  const Values lengths = stencil.indices(taps);
  const Values sizes = stencil.indices(last(self.sizes(), kRank));
  const Values windows = stencil.indices(counts);
  stencil.specialize(dtype);
  find_maxima(
      stencil, as_batch(self, kRank), as_batch(out, kRank), as_batch(indices, kRank), [&](Coordinates at) {
        // The CPU rounds each step to the tensor's dtype.
        const auto rounded = [&](Value x) { return cast(x, dtype); };
        Box box;
        for (int axis = 0; axis < kRank; ++axis) {
          const Value shift = shifts.load({at[0], at[1], literal(kRank == 2 ? 1 - axis : axis)});
          const Value room = sizes[axis] - lengths[axis];
          const Value spacing = rounded(rounded(room) / rounded(windows[axis] - 1));
          const auto start_of = [&](Value place) { return convert(rounded(place * spacing), room.type()); };
          const Value even = start_of(rounded(rounded(at[axis + 2]) + shift)) - start_of(shift);
          const Value begin = select(at[axis + 2] == windows[axis] - 1, room, clamp(even, 0, room));
          box.push_back({begin, begin + lengths[axis]});
        }
        return box;
      });
}

template <int kRank>
at::Tensor fractional_max_pool_backward(const at::Tensor& grad, const at::Tensor& self, Sizes /*taps*/,
                                        Sizes counts, const at::Tensor& indices) {
  const char* name = kRank == 2 ? "fractional_max_pool2d_backward" : "fractional_max_pool3d_backward";
  check_images(name, self, kRank);
  TORCH_CHECK(counts.size() == kRank, name, ": output_size must be ", kRank, " numbers");
  check_tensor(name, "a gradient", grad, with_last(self.sizes(), counts), self.scalar_type());
  at::Tensor out = new_tensor(self.sizes(), self.scalar_type(), self.device());
  within_channels(name, kRank, grad, indices, out).add();
  return out;
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  unstructured(m, "max_unpool2d", max_unpool2d);
  unstructured(m, "max_unpool3d", max_unpool3d);
  structured<meta::structured_fractional_max_pool2d, 2>(m, "fractional_max_pool2d", fractional_max_pool<2>);
  structured<meta::structured_fractional_max_pool3d, 2>(m, "fractional_max_pool3d", fractional_max_pool<3>);
  unstructured(m, "fractional_max_pool2d_backward", fractional_max_pool_backward<2>);
  unstructured(m, "fractional_max_pool3d_backward", fractional_max_pool_backward<3>);
}

}  // namespace torch_vk::unpooling_ops
