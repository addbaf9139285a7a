// Sampling images at the points of a grid.
#include <ATen/native/GridSamplerUtils.h>
#include <c10/util/accumulate.h>

#include "backend/operators/registration.h"
#include "backend/runtime/allocator.h"
#include "engines/elementwise/map.h"
#include "engines/ordering/scatter.h"
#include "ops/spatial/windows.h"

namespace torch_vk::grid_sample_ops {
namespace {

using namespace spatial;
using Interpolation = at::native::GridSamplerInterpolation;
using Padding = at::native::GridSamplerPadding;

constexpr const char* kName = "grid_sampler";

struct Sampling {
  at::Tensor input;  // (batch, channel, sizes...)
  at::Tensor grid;   // (batch, points..., axis), with the last dim's axis first
  Interpolation interpolation;
  Padding padding;
  bool align_corners;

  size_t rank() const { return input.dim() - 2; }
  int64_t taps() const {
    return interpolation == Interpolation::Bicubic ? 4 : interpolation == Interpolation::Bilinear ? 2 : 1;
  }
  c10::DimVector all_taps() const { return c10::DimVector(rank(), taps()); }
  c10::DimVector output_sizes() const { return with_last(input.sizes(), grid.sizes().slice(1, rank())); }
};

// A number, and its derivative by the grid's coordinate.
struct Dual {
  Value value;
  Value slope;
};

// Keys' cubic with a = -0.75.
Dual cubic_weight(Value offset) {
  const Value x = abs(offset);
  const Value inner = x < 1;
  const Value slope = select(inner, (3.75 * x - 4.5) * x, (7.5 - 2.25 * x) * x - 6);
  return {select(inner, (1.25 * x - 2.25) * x * x + 1, ((3.75 - 0.75 * x) * x - 6) * x + 3),
          select(offset < 0, -slope, slope)};
}

// A Sampling within a kernel.
class Sampler {
 public:
  // One point, along each spatial dim: the element below it, and how far beyond that it lies.
  struct Axis {
    Value below;
    Dual fraction;
  };
  using Point = c10::SmallVector<Axis, 3>;

  struct Tap {
    Place place;
    c10::SmallVector<Dual, 3> weights;
  };

  Sampler(Launch& launch, const Sampling& it)
      : input(launch.reads(it.input)),
        grid_(launch.reads(it.grid)),
        rank_(launch.specialize(it.rank())),
        taps_(launch.specialize(it.taps())),
        padding_(launch.specialize(it.padding)),
        align_corners_(launch.specialize(it.align_corners)) {}

  Box taps() const { return whole(Values(rank_, literal(taps_))); }

  Point locate(Value batch, Coordinates point) const {
    Point found;
    for (size_t axis = 0; axis < rank_; ++axis) {
      const Value given = grid_.load(join(join(batch, point), literal(rank_ - 1 - axis)));
      const Value size = input.size(axis + 2);
      const Value half = convert(align_corners_ ? size - 1 : size, given.type()) * 0.5;
      Dual place{(given + 1) * half, half};
      if (!align_corners_) place.value = place.value - 0.5;
      // Bicubic sampling pads each tap instead.
      if (taps_ != 4) place = padded(place, size);
      const Value below = taps_ == 1 ? round(place.value) : floor(place.value);
      found.push_back({below, {place.value - below, place.slope}});
    }
    return found;
  }

  Tap tap(const Point& point, Coordinates number) const {
    Tap tap{{{}, true}, {}};
    for (size_t axis = 0; axis < rank_; ++axis) {
      const auto& [below, fraction] = point[axis];
      const Value size = input.size(axis + 2);
      const Value step = taps_ == 4 ? number[axis] - 1 : number[axis];
      Value element = below + step;
      Dual weight{1, 0};
      if (taps_ == 2) weight = {select(step == 0, 1 - fraction.value, fraction.value), 2 * step - 1};
      if (taps_ == 4) {
        weight = cubic_weight(fraction.value - step);
        element = padded({element, 0}, size).value;
      }
      const Value inside = element >= 0 && element < size;
      tap.place.coordinates.push_back(minimum(convert(select(inside, element, 0), size.type()), size - 1));
      tap.place.exists = tap.place.exists && inside;
      tap.weights.push_back({weight.value, weight.slope * fraction.slope});
    }
    return tap;
  }

  // Outside the image, the CPU multiplies by zero in 2-D and skips the tap in 3-D. That shows with NaNs.
  Value weighted(const Tap& tap, Value weight, Coordinates channel) const {
    const Value term = weight * tap.place.load(input, channel);
    return rank_ == 2 ? term : select(tap.place.exists, term, 0);
  }

  Array input;

 private:
  Dual padded(Dual place, Value size) const {
    if (padding_ == Padding::Zeros) return place;
    const Value end = convert(size - 1, place.value.type());
    if (padding_ == Padding::Reflection) {
      const Value low = align_corners_ ? Value(0.0) : Value(-0.5);
      const Value period = 2 * (align_corners_ ? end : end + 1);
      const Value distance = abs(place.value - low);
      const Value phase = distance - trunc(distance / period) * period;
      const Value returning = phase > period - phase;
      place = {select(returning, period - phase, phase) + low,
               select(returning != (place.value < low), -place.slope, place.slope)};
    }
    // A NaN goes to 0.
    return {select(place.value > 0, minimum(place.value, end), 0),
            select(place.value > 0 && place.value < end, place.slope, 0)};
  }

  Array grid_;
  size_t rank_;
  int64_t taps_;
  Padding padding_;
  bool align_corners_;
};

Value weight_of(const Sampler::Tap& tap) {
  Value product = tap.weights[0].value;
  for (size_t axis = 1; axis < tap.weights.size(); ++axis) product = product * tap.weights[axis].value;
  return product;
}

at::Tensor sample(const Sampling& it) {
  at::Tensor out = new_tensor(it.output_sizes(), it.input.scalar_type(), it.input.device());
  Stencil stencil(kName, out, it.all_taps());
  const Sampler sampler(stencil, it);
  const Array y = stencil.writes(out);
  stencil.sum(out.scalar_type(), [&](Coordinates at) {
    const Sampler::Point point = sampler.locate(at[0], at.slice(2));
    return Sum{sampler.taps(),
               [=](Coordinates number) {
                 const Sampler::Tap tap = sampler.tap(point, number);
                 return sampler.weighted(tap, weight_of(tap), at.slice(0, 2));
               },
               [=](Value sum) { y.store(at, sum); }};
  });
  return out;
}

at::Tensor grid_gradient(const Sampling& it, const at::Tensor& grad) {
  at::Tensor out = new_tensor(it.grid.sizes(), grad.scalar_type(), grad.device());
  if (it.interpolation == Interpolation::Nearest) return out.zero_();
  Stencil stencil(kName, out, concatenated(it.all_taps(), grad.size(1)));
  const Sampler sampler(stencil, it);
  const Array dy = stencil.reads(grad);
  const Array dgrid = stencil.writes(out);
  const size_t rank = stencil.specialize(it.rank());
  stencil.sum(out.scalar_type(), [&](Coordinates at) {
    const Sampler::Point point = sampler.locate(at[0], at.slice(1, rank));
    Box box = sampler.taps();
    box.push_back({0, dy.size(1)});
    return Sum{box,
               [=](Coordinates number) {
                 Sampler::Tap tap = sampler.tap(point, number);
                 for (size_t axis = 0; axis < rank; ++axis) {
                   Dual& weight = tap.weights[axis];
                   weight.value = select(at.back() == literal(rank - 1 - axis), weight.slope, weight.value);
                 }
                 const Values channel{at[0], number.back()};
                 return sampler.weighted(tap, weight_of(tap), channel) *
                        dy.load(join(channel, at.slice(1, rank)));
               },
               [=](Value sum) { dgrid.store(at, sum); }};
  });
  return out;
}

// Lists each tap's element and share of the gradient, and then scatters them.
at::Tensor input_gradient(const Sampling& it, const at::Tensor& grad) {
  const ScalarType type = compute_type(grad.scalar_type());
  const c10::DimVector sizes = concatenated(grad.sizes(), it.all_taps());
  const int64_t length = c10::multiply_integers(sizes.begin() + 2, sizes.end());
  const at::Tensor shares = new_tensor({grad.size(0), grad.size(1), length}, type, grad.device());
  const at::Tensor elements = new_tensor({grad.size(0), 1, length}, c10::kLong, grad.device());
  Map map(kName, shares);
  const Sampler sampler(map, it);
  const Array dy = map.reads(grad);
  const Unravel unravel(map, c10::IntArrayRef(sizes).slice(2));
  const Values at{map.coordinate(0), map.coordinate(1), map.coordinate(2)};
  const Array element = map.writes(elements);
  const Output share = map.output(shares);
  const size_t rank = map.specialize(it.rank());
  map.run([&] {
    const Values entry = unravel(at[2]);
    const Coordinates point = Coordinates(entry).slice(0, rank);
    const Sampler::Tap tap = sampler.tap(sampler.locate(at[0], point), Coordinates(entry).slice(rank));
    share.store(select(tap.place.exists, weight_of(tap) * dy.load(join({at[0], at[1]}, point)), 0));
    when(at[1] == 0,
         [&] { element.store({at[0], 0, at[2]}, place_in_channel(sampler.input, tap.place.coordinates)); });
  });
  const at::Tensor out = at::zeros(it.input.sizes(), shares.options());
  Scatter{kName, out.flatten(2), 2, elements, shares}.add_in_any_order();
  return out.to(grad.scalar_type());
}

Sampling checked(size_t rank, const at::Tensor& input, const at::Tensor& grid, int64_t interpolation,
                 int64_t padding, bool align_corners) {
  at::native::check_grid_sampler_common(input, grid);
  if (rank == 2) {
    at::native::check_grid_sampler_2d(input, grid);
  } else {
    TORCH_VK_CHECK_GRID_3D(input, grid, interpolation);
  }
  check_dtype(kName, input.scalar_type(), kFloats);
  check_tensor(kName, "a grid", grid, grid.sizes(), input.scalar_type());
  TORCH_CHECK(interpolation >= 0 && interpolation <= 2 && padding >= 0 && padding <= 2, kName,
              ": unknown interpolation or padding mode");
  return {input, grid, static_cast<Interpolation>(interpolation), static_cast<Padding>(padding),
          align_corners};
}

template <size_t kRank>
at::Tensor forward(const at::Tensor& input, const at::Tensor& grid, int64_t interpolation, int64_t padding,
                   bool align_corners) {
  return sample(checked(kRank, input, grid, interpolation, padding, align_corners));
}

template <size_t kRank>
std::tuple<at::Tensor, at::Tensor> backward(const at::Tensor& grad, const at::Tensor& input,
                                            const at::Tensor& grid, int64_t interpolation, int64_t padding,
                                            bool align_corners, std::array<bool, 2> wanted) {
  const Sampling it = checked(kRank, input, grid, interpolation, padding, align_corners);
  check_tensor(kName, "a gradient", grad, it.output_sizes(), input.scalar_type());
  return {wanted[0] ? input_gradient(it, grad) : at::Tensor(), grid_gradient(it, grad)};
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("grid_sampler_2d", forward<2>);
  m.impl("grid_sampler_3d", forward<3>);
  m.impl("grid_sampler_2d_backward", backward<2>);
  m.impl("grid_sampler_3d_backward", backward<3>);
}

}  // namespace torch_vk::grid_sample_ops
