// Cutting tensors into patches and summing patches back, and trading channels for pixels.
#include <ATen/native/im2col_shape_check.h>
#include <c10/util/accumulate.h>

#include "backend/operators/registration.h"
#include "backend/runtime/allocator.h"
#include "engines/elementwise/map.h"
#include "ops/spatial/windows.h"

namespace torch_vk::patches_ops {
namespace {

using namespace spatial;
using Sizes = c10::IntArrayRef;

void check_pairs(const char* name, std::initializer_list<Sizes> lists) {
  for (const Sizes list : lists)
    TORCH_CHECK(list.size() == 2, name, ": expected two numbers, but got ", list);
}

// (batch, channel, taps..., windows...)
c10::DimVector patch_sizes(const at::Tensor& images, const Windows& windows) {
  c10::DimVector sizes(images.sizes().slice(0, 2));
  for (const Window& it : windows) sizes.push_back(it.taps);
  for (size_t axis = 0; axis < windows.size(); ++axis) {
    const Window& it = windows[axis];
    sizes.push_back((images.sizes()[axis + 2] + 2 * it.padding - it.span()) / it.stride + 1);
  }
  return sizes;
}

at::Tensor im2col(const at::Tensor& self, Sizes taps, Sizes dilation, Sizes padding, Sizes stride) {
  check_pairs("im2col", {taps, dilation, padding, stride});
  at::native::im2col_shape_check(self, {}, taps[0], taps[1], dilation[0], dilation[1], padding[0], padding[1],
                                 stride[0], stride[1]);
  check_dtype("im2col", self.scalar_type(), kBools | kInexact);
  const Windows windows = make_windows("im2col", 2, taps, stride, padding, dilation);
  const at::Tensor images = as_batch(self, 2);
  const c10::DimVector sizes = patch_sizes(images, windows);
  const c10::DimVector rows{sizes[0], sizes[1] * sizes[2] * sizes[3], sizes[4] * sizes[5]};
  at::Tensor out = new_tensor(last(rows, self.dim() - 1), self.scalar_type(), self.device());

  Map map("im2col", out.device(), out.numel());
  const Slides slides(map, windows, images.sizes(), sizes);
  const Unravel unravel(map, sizes);
  const Value position = map.position();
  const Array x = map.reads(images);
  const Output y = map.output(out.view(-1));
  map.run([&] {
    const Values at = unravel(position);
    y.store(slides.element({at[4], at[5]}, {at[2], at[3]}).load(x, {at[0], at[1]}));
  });
  return out;
}

at::Tensor col2im(const at::Tensor& self, Sizes size, Sizes taps, Sizes dilation, Sizes padding,
                  Sizes stride) {
  check_pairs("col2im", {size, taps, dilation, padding, stride});
  at::native::col2im_shape_check(self, {}, size[0], size[1], taps[0], taps[1], dilation[0], dilation[1],
                                 padding[0], padding[1], stride[0], stride[1]);
  check_dtype("col2im", self.scalar_type(), kBools | kInexact);
  const Windows windows = make_windows("col2im", 2, taps, stride, padding, dilation);
  c10::DimVector sizes = with_last(self.sizes(), {self.size(-2) / (taps[0] * taps[1]), size[0]});
  sizes.push_back(size[1]);
  at::Tensor out = new_tensor(sizes, self.scalar_type(), self.device());
  const at::Tensor images = as_batch(out, 2);
  const at::Tensor patches = self.view(patch_sizes(images, windows));

  Stencil stencil("col2im", images,
                  {Cover::most(windows[0], patches.size(4)), Cover::most(windows[1], patches.size(5))});
  const Slides slides(stencil, windows, images.sizes(), patches.sizes());
  const std::array covers{Cover(stencil, windows[0]), Cover(stencil, windows[1])};
  const Array x = stencil.reads(patches);
  const Array y = stencil.writes(images);
  stencil.sum(self.scalar_type(), [&](Coordinates at) {
    return Sum{{covers[0].windows(slides[0], at[2]), covers[1].windows(slides[1], at[3])},
               [=](Coordinates window) {
                 return x.load(join(join({at[0], at[1]}, slides.tap(at.slice(2), window)), window));
               },
               [=](Value sum) { y.store(at, sum); }};
  });
  return out;
}

at::Tensor unfold_backward(const at::Tensor& grad, Sizes sizes, int64_t dim, int64_t taps, int64_t step) {
  const char* name = "unfold_backward";
  TORCH_CHECK_VALUE(step > 0, name, ": step is ", step, " but must be > 0");
  dim = c10::maybe_wrap_dim(dim, std::ssize(sizes));
  const int64_t size = sizes.empty() ? 1 : sizes[dim];
  TORCH_CHECK(taps >= 0 && taps <= size, name, ": windows of ", taps, " do not fit in ", size, " elements");
  const int64_t count = (size - taps) / step + 1;
  c10::DimVector expected = concatenated(sizes, taps);
  if (!sizes.empty()) expected[dim] = count;
  check_tensor(name, "a gradient", grad, expected, grad.scalar_type());
  at::Tensor out = new_tensor(sizes, grad.scalar_type(), grad.device());
  if (grad.numel() == 0) return out.zero_();

  const int64_t outer = c10::multiply_integers(sizes.slice(0, dim));
  const at::Tensor lines = out.view({outer, size, -1});
  const Window window{taps, std::min(step, size), 0, 1};
  Stencil stencil(name, lines, std::min(count, ceil_div(taps, window.stride)));
  const Slide slide(stencil, window, size, count);
  const Array dy = stencil.reads(grad.reshape({outer, count, -1, taps}));
  const Array dx = stencil.writes(lines);
  stencil.sum(grad.scalar_type(), [&](Coordinates at) {
    return Sum{{slide.windows(at[1])},
               [=](Coordinates it) { return dy.load({at[0], it[0], at[2], at[1] - slide.start(it[0])}); },
               [=](Value sum) { dx.store(at, sum); }};
  });
  return out;
}

// PyTorch's composites, but keeping the memory format as the CPU does.
template <at::Tensor (*kShuffle)(const at::Tensor&, int64_t)>
at::Tensor shuffle_pixels(const at::Tensor& self, int64_t factor) {
  return kShuffle(self, factor)
      .contiguous(self.dim() == 4 ? self.suggest_memory_format() : c10::MemoryFormat::Contiguous);
}

at::Tensor channel_shuffle(const at::Tensor& self, int64_t groups) {
  return at::native::channel_shuffle(self, groups).contiguous(self.suggest_memory_format());
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  unstructured(m, "im2col", im2col);
  unstructured(m, "col2im", col2im);
  m.impl("unfold_backward", unfold_backward);
  m.impl("pixel_shuffle", shuffle_pixels<at::native::math_pixel_shuffle>);
  m.impl("pixel_unshuffle", shuffle_pixels<at::native::math_pixel_unshuffle>);
  m.impl("channel_shuffle", channel_shuffle);
}

}  // namespace torch_vk::patches_ops
