// Windows that slide over the last dims of a tensor.
#pragma once

#include "engines/rowwise/stencil.h"

namespace torch_vk::spatial {

// Along one dim, tap t of window w lies at w * stride - padding + t * dilation.
struct Window {
  int64_t taps;
  int64_t stride;
  int64_t padding;
  int64_t dilation;

  int64_t span() const { return (taps - 1) * dilation + 1; }
};

using Windows = c10::SmallVector<Window, 3>;

// A list of one number serves all dims. Without strides, windows lie side by side.
Windows make_windows(const char* name, size_t rank, c10::IntArrayRef taps, c10::IntArrayRef stride,
                     c10::IntArrayRef padding, c10::IntArrayRef dilation);

// A Window within a kernel: `count` of them over `size` elements.
struct Slide {
  Slide(Launch& launch, const Window& window, int64_t size, int64_t count);

  Value start(Value window) const { return window * stride.size - padding; }
  // The elements under a window, and the windows that span an element.
  Range elements(Value window) const;
  Range windows(Value element) const;

  Value size;
  Value count;
  Value taps;
  Value padding;
  Divisor stride;
  Divisor dilation;
};

struct Place {
  Values coordinates;
  Value exists;

  // Zero if it does not exist. `leading` are the coordinates before the spatial ones.
  Value load(const Array& array, Coordinates leading) const;
};

// The same in all spatial dims, which are the last ones of `sizes` and `counts`.
class Slides {
 public:
  Slides(Launch& launch, const Windows& windows, c10::IntArrayRef sizes, c10::IntArrayRef counts);

  const Slide& operator[](size_t axis) const { return axes_[axis]; }
  Values taps() const;

  // The element under a window's tap, and the window that has this tap on an element.
  Place element(Coordinates window, Coordinates tap) const;
  Place window(Coordinates element, Coordinates tap) const;
  // The tap that a window has on an element. It must have one.
  Values tap(Coordinates element, Coordinates window) const;

 private:
  c10::SmallVector<Slide, 3> axes_;
};

// The inverse of a Slide: the windows that have a tap on an element. With dilation, most that span it have
// none.
class Cover {
 public:
  Cover(Launch& launch, const Window& window);

  // The longest such range, among `count` windows.
  static int64_t most(const Window& window, int64_t count);

  Range windows(const Slide& slide, Value element) const;

 private:
  bool dilated_;
  Divisor common_;  // to the stride and the dilation
  Divisor period_;  // of the windows
  Value inverse_;   // of stride / common, modulo the period
};

// The row-major position of these spatial coordinates in a (batch, channel, sizes...) tensor.
Value place_in_channel(const Array& images, Coordinates element);

// With a batch dim, whether or not it came with one.
inline at::Tensor as_batch(const at::Tensor& tensor, size_t rank) {
  return static_cast<size_t>(tensor.dim()) == rank + 1 ? tensor.unsqueeze(0) : tensor;
}

inline c10::IntArrayRef last(c10::IntArrayRef sizes, size_t rank) { return sizes.slice(sizes.size() - rank); }

c10::DimVector concatenated(c10::IntArrayRef first, c10::IntArrayRef second);

// `like` with other sizes in its last dims.
c10::DimVector with_last(c10::IntArrayRef like, c10::IntArrayRef sizes);

// Kernels trust shapes, so a gradient or an index tensor must have just the one that they expect.
void check_tensor(const char* name, const char* role, const at::Tensor& tensor, c10::IntArrayRef sizes,
                  ScalarType dtype);

// Channels and `rank` spatial dims, none of them empty, after an optional batch dim.
void check_images(const char* name, const at::Tensor& tensor, size_t rank, bool needs_channels = true);

// Takes `source` to the shape of `out` by one pass for each of `dims`. Between passes, floats keep the
// precision that they are computed in.
void one_dim_at_a_time(
    const at::Tensor& source, const at::Tensor& out, c10::IntArrayRef dims,
    c10::function_ref<void(const at::Tensor& from, const at::Tensor& to, int64_t dim)> pass);

}  // namespace torch_vk::spatial
