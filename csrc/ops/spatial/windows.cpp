#include "ops/spatial/windows.h"

#include <numeric>

#include "backend/runtime/allocator.h"

namespace torch_vk::spatial {
namespace {

// By Euclid's algorithm. The two have no common factor.
int64_t modular_inverse(int64_t number, int64_t modulus) {
  int64_t factor = 1;
  int64_t next_factor = 0;
  for (int64_t rest = modulus; rest != 0; number = std::exchange(rest, number % rest)) {
    factor = std::exchange(next_factor, factor - number / rest * next_factor);
  }
  return (factor % modulus + modulus) % modulus;
}

}  // namespace

Windows make_windows(const char* name, size_t rank, c10::IntArrayRef taps, c10::IntArrayRef stride,
                     c10::IntArrayRef padding, c10::IntArrayRef dilation) {
  Windows windows;
  for (size_t axis = 0; axis < rank; ++axis) {
    const auto pick = [&](const char* role, c10::IntArrayRef list, int64_t least) {
      TORCH_CHECK(list.size() == 1 || list.size() == rank, name, ": ", role, " must be one number or ", rank,
                  ", but got ", list);
      const int64_t number = list[list.size() == 1 ? 0 : axis];
      TORCH_CHECK(number >= least && number <= INT32_MAX, name, ": ", role, " must be at least ", least,
                  " and below 2^31, but got ", list);
      return number;
    };
    windows.push_back({pick("kernel_size", taps, 1), pick("stride", stride.empty() ? taps : stride, 1),
                       pick("padding", padding, 0), pick("dilation", dilation, 1)});
  }
  return windows;
}

Slide::Slide(Launch& launch, const Window& window, int64_t size, int64_t count)
    : size(launch.index(size)),
      count(launch.index(count)),
      taps(launch.index(window.taps)),
      padding(launch.index(window.padding)),
      stride(launch.divisor(window.stride)),
      dilation(launch.divisor(window.dilation)) {
  launch.will_reach(size + 2 * window.padding + window.span() + window.stride + window.dilation);
}

Range Slide::elements(Value window) const {
  const Value first = start(window);
  const Value skipped = dilation.divmod(maximum(-first, 0) + dilation.size - 1).first;
  return {first + skipped * dilation.size, minimum(first + (taps - 1) * dilation.size + 1, size),
          dilation.size};
}

Range Slide::windows(Value element) const {
  const Value padded = element + padding;
  const Value earliest = maximum(padded - (taps - 1) * dilation.size, 0);
  return {stride.divmod(earliest + stride.size - 1).first, minimum(stride.divmod(padded).first + 1, count)};
}

Value Place::load(const Array& array, Coordinates leading) const {
  return value_if(exists, [&] { return array.load(join(leading, coordinates)); }, false);
}

Slides::Slides(Launch& launch, const Windows& windows, c10::IntArrayRef sizes, c10::IntArrayRef counts) {
  const size_t rank = launch.specialize(windows.size());
  for (size_t axis = 0; axis < rank; ++axis) {
    axes_.emplace_back(launch, windows[axis], last(sizes, rank)[axis], last(counts, rank)[axis]);
  }
}

Values Slides::taps() const {
  Values taps;
  for (const Slide& slide : axes_) taps.push_back(slide.taps);
  return taps;
}

Place Slides::element(Coordinates window, Coordinates tap) const {
  Place place{{}, true};
  for (size_t axis = 0; axis < axes_.size(); ++axis) {
    const Slide& slide = axes_[axis];
    const Value element = slide.start(window[axis]) + tap[axis] * slide.dilation.size;
    place.coordinates.push_back(element);
    place.exists = place.exists && element >= 0 && element < slide.size;
  }
  return place;
}

Place Slides::window(Coordinates element, Coordinates tap) const {
  Place place{{}, true};
  for (size_t axis = 0; axis < axes_.size(); ++axis) {
    const Slide& slide = axes_[axis];
    const Value start = element[axis] + slide.padding - tap[axis] * slide.dilation.size;
    const auto [window, rest] = slide.stride.divmod(maximum(start, 0));
    place.coordinates.push_back(window);
    place.exists = place.exists && start >= 0 && rest == 0 && window < slide.count && tap[axis] < slide.taps;
  }
  return place;
}

Values Slides::tap(Coordinates element, Coordinates window) const {
  Values tap;
  for (size_t axis = 0; axis < axes_.size(); ++axis)
    tap.push_back(axes_[axis].dilation.divmod(element[axis] - axes_[axis].start(window[axis])).first);
  return tap;
}

Cover::Cover(Launch& launch, const Window& window) : dilated_(launch.specialize(window.dilation > 1)) {
  if (!dilated_) return;
  const int64_t common = std::gcd(window.stride, window.dilation);
  const int64_t period = window.dilation / common;
  common_ = launch.divisor(common);
  period_ = launch.divisor(period);
  inverse_ = launch.index(modular_inverse(window.stride / common, period));
  launch.will_reach(period * period);
}

int64_t Cover::most(const Window& window, int64_t count) {
  const int64_t common = std::gcd(window.stride, window.dilation);
  return std::min(ceil_div(count, window.dilation / common), ceil_div(window.taps, window.stride / common));
}

// Solves window * stride = element + padding, modulo the dilation.
Range Cover::windows(const Slide& slide, Value element) const {
  const Range spanning = slide.windows(element);
  if (!dilated_) return spanning;
  const auto wrapped = [&](Value number) { return period_.divmod(number).second; };
  const auto [place, rest] = common_.divmod(element + slide.padding);
  const Value phase = wrapped(wrapped(place) * inverse_);
  const Value first = spanning.begin + wrapped(phase + period_.size - wrapped(spanning.begin));
  return {first, select(rest == 0, spanning.end, 0), period_.size};
}

Value place_in_channel(const Array& images, Coordinates element) {
  Value place = element[0];
  for (size_t axis = 1; axis < element.size(); ++axis) place = place * images.size(axis + 2) + element[axis];
  return place;
}

c10::DimVector concatenated(c10::IntArrayRef first, c10::IntArrayRef second) {
  c10::DimVector both(first);
  both.append(second.begin(), second.end());
  return both;
}

c10::DimVector with_last(c10::IntArrayRef like, c10::IntArrayRef sizes) {
  return concatenated(like.slice(0, like.size() - sizes.size()), sizes);
}

void check_tensor(const char* name, const char* role, const at::Tensor& tensor, c10::IntArrayRef sizes,
                  ScalarType dtype) {
  TORCH_CHECK(tensor.sizes() == sizes, name, ": expected ", role, " of shape ", sizes, ", but got ",
              tensor.sizes());
  TORCH_CHECK(tensor.scalar_type() == dtype, name, ": expected ", role, " of dtype ", dtype, ", but got ",
              tensor.scalar_type());
}

void check_images(const char* name, const at::Tensor& tensor, size_t rank, bool needs_channels) {
  const c10::IntArrayRef sizes = tensor.sizes();
  TORCH_CHECK(sizes.size() == rank + 1 || sizes.size() == rank + 2, name, ": Expected ", rank + 1, "D or ",
              rank + 2, "D tensor, but got ", sizes);
  TORCH_CHECK(std::ranges::count(last(sizes, needs_channels ? rank + 1 : rank), 0) == 0, name,
              ": Expected input to have non-zero size for non-batch dimensions, but got ", sizes);
}

void one_dim_at_a_time(const at::Tensor& source, const at::Tensor& out, c10::IntArrayRef dims,
                       c10::function_ref<void(const at::Tensor&, const at::Tensor&, int64_t)> pass) {
  if (dims.empty()) out.copy_(source);
  const ScalarType dtype = out.is_floating_point() ? compute_type(out.scalar_type()) : out.scalar_type();
  at::Tensor from = source;
  for (const int64_t dim : dims) {
    c10::DimVector sizes(from.sizes());
    sizes[dim] = out.size(dim);
    const at::Tensor to =
        dim == dims.back() ? out : new_tensor(sizes, dtype, out.device(), out.suggest_memory_format());
    pass(from, to, dim);
    from = to;
  }
}

}  // namespace torch_vk::spatial
