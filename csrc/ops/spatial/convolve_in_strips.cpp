// Depthwise convolutions. A thread takes a strip of neighbours along the last dim, whose windows overlap, so
// it loads each element and each tap once for all of them. That dim's window is part of the kernel.
#include <map>

#include "engines/elementwise/map.h"
#include "engines/rowwise/reduce.h"
#include "ops/spatial/convolve.h"
#include "tune/heuristics.h"

namespace torch_vk::spatial {
namespace {

constexpr int64_t kMostStripTaps = 9;
constexpr int64_t kMostStripStep = 4;
constexpr int64_t kMostStripRows = 81;

// The first element of each strip.
at::Tensor strips_of(const at::Tensor& tensor, int64_t length) {
  return tensor.slice(-1, 0, tensor.size(-1), length);
}

// Elements along the last dim from some place on, each loaded at its first use. Those outside are zero.
class Row {
 public:
  Row(const Array& array, Values at, Value exists)
      : array_(array), first_(at.back()), exists_(exists), last_dim_(at.size() - 1) {
    start_ = array.offset(at);
    Values unit(at.size(), 0);
    unit.back() = 1;
    stride_ = array.offset(unit);
  }

  Value has(int64_t step) const {
    return exists_ && is_within(first_ + literal(step), array_.size(last_dim_));
  }
  Value offset(int64_t step) const { return start_ + literal(step) * stride_; }

  Value operator[](int64_t step) {
    if (!loaded_.contains(step))
      loaded_[step] = value_if(has(step), [&] { return array_.pointer().load(offset(step)); }, 0);
    return loaded_[step];
  }

 private:
  const Array& array_;
  Value first_, exists_, start_, stride_;
  size_t last_dim_;  // NOLINT(custom-unkeyed-choice): made within the formula
  std::map<int64_t, Value> loaded_;
};

// Within a strip, tap `tap` of window `window` lies on element `element`.
struct Meeting {
  int64_t element, tap, window;  // NOLINT(custom-unkeyed-choice): made within the formula
};

class Strips {
 public:
  Strips(Iteration& iteration, const Convolution& it, Unknown unknown, int64_t length, int64_t first_dim)
      : window_(iteration.specialize(it.windows.back())),
        length_(iteration.specialize(length)),
        of_image_(iteration.specialize(unknown) == Unknown::kImage),
        image_(of_image_ ? iteration.writes(it.image) : iteration.reads(it.image)),
        response_(unknown == Unknown::kResponse ? iteration.writes(it.response)
                                                : iteration.reads(it.response)),
        slides_(iteration, {it.windows.begin(), it.windows.end() - 1},
                it.image.sizes().slice(0, it.image.dim() - 1),
                it.response.sizes().slice(0, it.image.dim() - 1)) {
    iteration.will_reach(it.image.size(-1) + 1024);
    for (int64_t dim = 0; dim < it.image.dim(); ++dim) at_.push_back(iteration.coordinate(first_dim + dim));
  }

  int64_t length() const { return length_; }
  Value channel() const { return at_[1]; }
  Box other_taps() const { return whole(slides_.taps()); }

  // A strip of the image starts where a window's stride does.
  void each_meeting(c10::function_ref<void(const Meeting&)> visit) const {
    for (int64_t own = 0; own < length_; ++own) {
      for (int64_t tap = 0; tap < window_.taps; ++tap) {
        const int64_t shift = tap * window_.dilation - window_.padding;
        if (!of_image_) {
          visit({own * window_.stride + shift, tap, own});
        } else if ((own - shift) % window_.stride == 0) {
          visit({own, tap, (own - shift) / window_.stride});
        }
      }
    }
  }

  // The thread's strip, and the row of the other tensor that it meets under these taps of the other dims.
  Row own() const { return {of_image_ ? image_ : response_, with_strip(middle(), length_), true}; }
  Row met(Coordinates taps) const {
    const Place place = of_image_ ? slides_.window(middle(), taps) : slides_.element(middle(), taps);
    return {of_image_ ? response_ : image_,
            with_strip(place.coordinates, of_image_ ? length_ / window_.stride : length_ * window_.stride),
            place.exists};
  }
  const Pointer& own_pointer() const { return (of_image_ ? image_ : response_).pointer(); }

 private:
  Coordinates middle() const { return Coordinates(at_).slice(2, at_.size() - 3); }
  Values with_strip(Coordinates middle, int64_t step) const {
    return join(join({at_[0], at_[1]}, middle), at_.back() * literal(step));
  }

  Specialized<Window> window_;
  int64_t length_;
  bool of_image_;
  Array image_, response_;
  Slides slides_;
  Values at_;
};

void slide_filters(const Convolution& it, Unknown unknown, int64_t length) {
  const bool of_image = unknown == Unknown::kImage;
  const at::Tensor starts = strips_of(of_image ? it.image : it.response, length);
  Map map("convolution", starts);
  map.order_as(starts);
  const Strips strips(map, it, unknown, length, 0);
  map.specialize(of_image);
  map.specialize(length);
  const Array filters = map.reads(it.filters);
  const Array bias = map.reads(it.bias);
  const ScalarType type = map.specialize(compute_type(it.image.scalar_type()));
  map.run(
      [&] {
        Variables sums(Values(length, convert(0, type)));
        for_each_in(strips.other_taps(), [&](Coordinates taps) {
          Row met = strips.met(taps);
          Values weights;
          for (int64_t tap = 0; tap < it.windows.back().taps; ++tap)
            weights.push_back(filters.load(join(join({strips.channel(), 0}, taps), literal(tap))));
          strips.each_meeting([&](const Meeting& at) { met[of_image ? at.window : at.element]; });
          Values next = sums;
          strips.each_meeting([&](const Meeting& at) {
            Value& sum = next[of_image ? at.element : at.window];
            sum = multiply_add(met[of_image ? at.window : at.element], weights[at.tap], sum);
          });
          sums = next;
        });
        const Row own = strips.own();
        const Values totals = sums;
        const Value added = bias.defined() ? bias.load(strips.channel()) : 0;
        for (int64_t i = 0; i < length; ++i)
          when(own.has(i), [&] { strips.own_pointer().store(own.offset(i), totals[i] + added); });
      },
      it.filters[0].numel() / it.windows.back().taps);
}

// A reduction over the strips, for each channel and each row of taps.
void gather_filters(const Convolution& it, int64_t length) {
  const at::Tensor starts = strips_of(it.response, length);
  const c10::IntArrayRef other_taps = it.taps().slice(0, it.taps().size() - 1);
  const auto tap_dims = static_cast<int64_t>(other_taps.size());
  Reduce reduce("convolution", starts.device(), concatenated(other_taps, starts.sizes()),
                (DimSet().set() << tap_dims).reset(tap_dims + 1));
  reduce.order_as(starts);
  const Strips strips(reduce, it, Unknown::kFilters, length, tap_dims);
  Values row;
  for (int64_t dim = 0; dim < tap_dims; ++dim) row.push_back(reduce.coordinate(dim));
  const Array filters = reduce.writes(it.filters);
  const int64_t taps = reduce.specialize(it.windows.back().taps);
  const ScalarType type = reduce.specialize(compute_type(it.image.scalar_type()));
  reduce.run(
      Fold::sum(Fold::Types(taps, type)),
      [&] {
        Row own = strips.own();
        Row met = strips.met(row);
        strips.each_meeting([&](const Meeting& at) { own[at.window], met[at.element]; });
        Values sums(taps, convert(0, type));
        // Past the last window there is no term, even for an infinite element.
        strips.each_meeting([&](const Meeting& at) {
          sums[at.tap] = select(own.has(at.window),
                                multiply_add(own[at.window], met[at.element], sums[at.tap]), sums[at.tap]);
        });
        return sums;
      },
      [&](const Values& sums) {
        for (int64_t tap = 0; tap < taps; ++tap)
          filters.store(join(join({strips.channel(), 0}, row), literal(tap)), sums[tap]);
      });
}

}  // namespace

bool try_in_strips(const Convolution& it, Unknown unknown) {
  const Launch launch("convolution", it.image.device());
  const Window& window = it.windows.back();
  if (!launch.plans_for_gpu() || launch.emulates(it.image.scalar_type()) || it.inputs() * it.outputs() != 1 ||
      window.taps > kMostStripTaps || std::max(window.stride, window.dilation) > kMostStripStep ||
      window.padding > window.span() || it.filters[0].numel() / window.taps > kMostStripRows ||
      it.image.numel() == 0 || it.response.numel() == 0) {
    return false;
  }
  const int64_t length = tune::heuristics(launch).depthwise_strip;
  if (unknown == Unknown::kFilters) {
    gather_filters(it, 2 * length);
  } else {
    slide_filters(it, unknown,
                  unknown == Unknown::kImage ? ceil_div(length, window.stride) * window.stride : length);
  }
  return true;
}

}  // namespace torch_vk::spatial
