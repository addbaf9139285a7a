#include "ops/spatial/pools.h"

#include <c10/util/accumulate.h>

#include "engines/ordering/scatter.h"

namespace torch_vk::spatial {
namespace {

// Part i of `length` things cut into `parts`, rounded outwards. Swapping the two gives the inverse.
Range adaptive_part(Value i, Value length, const Divisor& parts) {
  return {parts.divmod(i * length).first, parts.divmod((i + 1) * length + parts.size - 1).first};
}

// The most elements under one window, or the most windows over one element.
c10::DimVector pool_extents(const Pool& pool, const at::Tensor& input, const at::Tensor& pooled,
                            bool backward) {
  c10::DimVector extents;
  for (size_t axis = 0; axis < pool.rank; ++axis) {
    const int64_t size = last(input.sizes(), pool.rank)[axis];
    const int64_t count = last(pooled.sizes(), pool.rank)[axis];
    const int64_t all = backward ? count : size;
    if (pool.windows.empty()) {
      extents.push_back(std::min(all, ceil_div(all, std::max<int64_t>(backward ? size : count, 1)) + 1));
    } else {
      const Window& it = pool.windows[axis];
      extents.push_back(backward ? Cover::most(it, count) : std::min(size, it.taps));
    }
  }
  return extents;
}

// A Pool within a kernel. Coordinates are spatial ones.
class PoolLayout {
 public:
  PoolLayout(Launch& launch, const Pool& pool, const at::Tensor& input, const at::Tensor& pooled)
      : slides_(launch, pool.windows, input.sizes(), pooled.sizes()),
        counts_padding_(launch.specialize(pool.counts_padding)) {
    if (launch.specialize(pool.divisor.has_value())) divisor_ = launch.index(pool.divisor.value_or(1));
    for (const Window& window : pool.windows) covers_.emplace_back(launch, window);
    if (!pool.windows.empty()) return;
    for (size_t axis = 0; axis < pool.rank; ++axis) {
      const int64_t size = last(input.sizes(), pool.rank)[axis];
      const int64_t count = last(pooled.sizes(), pool.rank)[axis];
      launch.will_reach((size + 1) * (count + 1));
      adaptive_.push_back({launch.divisor(size), launch.divisor(count), launch.index(count)});
    }
  }

  Box elements(Coordinates window) const {
    Box box;
    for (size_t axis = 0; axis < window.size(); ++axis) {
      box.push_back(adaptive_.empty()
                        ? slides_[axis].elements(window[axis])
                        : adaptive_part(window[axis], adaptive_[axis].size.size, adaptive_[axis].parts));
    }
    return box;
  }

  Box windows(Coordinates element) const {
    Box box;
    for (size_t axis = 0; axis < element.size(); ++axis) {
      box.push_back(adaptive_.empty()
                        ? covers_[axis].windows(slides_[axis], element[axis])
                        : adaptive_part(element[axis], adaptive_[axis].count, adaptive_[axis].size));
    }
    return box;
  }

  // What an average divides by.
  Value divisor(Coordinates window) const {
    if (divisor_.defined()) return divisor_;
    Value product = 1;
    if (!counts_padding_) {
      for (const Range& range : elements(window)) product = product * (range.end - range.begin);
      return product;
    }
    for (size_t axis = 0; axis < window.size(); ++axis) {
      const Slide& slide = slides_[axis];
      product = product * minimum(slide.taps, slide.size + slide.padding - slide.start(window[axis]));
    }
    return product;
  }

 private:
  struct Adaptive {
    Divisor size;
    Divisor parts;
    Value count;  // unlike a divisor, it may be 0
  };

  Slides slides_;
  c10::SmallVector<Cover, 3> covers_;
  c10::SmallVector<Adaptive, 3> adaptive_;
  bool counts_padding_;
  Value divisor_;
};

// Of two (value, place) pairs, where a negative place stands for none.
Values greater_element(const Values& a, const Values& b) {
  const Value wins =
      select(isnan(b[0]), !isnan(a[0]) || b[1] > a[1], b[0] > a[0] || (b[0] == a[0] && b[1] < a[1]));
  const Value take = b[1] >= 0 && (a[1] < 0 || wins);
  return {select(take, b[0], a[0]), select(take, b[1], a[1])};
}

Value least_of(ScalarType dtype) {
  if (c10::isFloatingType(dtype)) return -kInfinity;
  return literal(c10::isSignedType(dtype) ? INT64_MIN >> (64 - 8 * c10::elementSize(dtype)) : 0);
}

void check_pool_gradient(const Pool& pool, const at::Tensor& grad, const at::Tensor& grad_input) {
  check_dtype(pool.name, grad.scalar_type(), kRealNumbers);
  TORCH_CHECK(grad.dim() == grad_input.dim(), pool.name, ": the gradient and the input differ in rank");
  check_tensor(pool.name, "a gradient", grad, with_last(grad_input.sizes(), last(grad.sizes(), pool.rank)),
               grad_input.scalar_type());
}

// Adds each window's gradient at its maximum. A dilated window may have none, and name a place outside.
void scatter_to_maxima(const Pool& pool, const at::Tensor& grad, const at::Tensor& indices,
                       const at::Tensor& grad_input) {
  const auto rank = static_cast<int64_t>(pool.rank);
  const int64_t places = c10::multiply_integers(last(grad_input.sizes(), rank));
  const at::Tensor flat = grad.flatten(-rank);
  const at::Tensor sums = at::zeros(with_last(flat.sizes(), places + 1), grad.options());
  Scatter{pool.name, sums, flat.dim() - 1, indices.flatten(-rank).clamp_max(places), flat}.add();
  grad_input.copy_(sums.narrow(-1, 0, places).view(grad_input.sizes()));
}

}  // namespace

void find_maxima(Stencil& stencil, const at::Tensor& input, const at::Tensor& values,
                 const at::Tensor& indices, Keyed<Box(Coordinates)> unkeyed) {
  const ScalarType dtype = stencil.specialize(input.scalar_type());
  const bool wide = c10::multiply_integers(input.sizes().slice(2)) > INT32_MAX;
  const Array x = stencil.reads(input);
  const Array y = stencil.writes(values);
  const Array places = stencil.writes(indices);
  stencil.will_reach(input.numel());
  const auto window = stencil.specialize(unkeyed);
  stencil.merge(Fold({dtype, wide ? c10::kLong : c10::kInt}, greater_element), [&](Coordinates at) {
    const Box box = window(at);
    return Merge{box,
                 {least_of(dtype), -1},
                 [=](Coordinates element) {
                   return Values{x.load(join(at.slice(0, 2), element)), place_in_channel(x, element)};
                 },
                 [=](const Values& best) {
                   // A dilated window can miss every element.
                   Values corner;
                   for (const Range& range : box) corner.push_back(range.begin);
                   y.store(at, best[0]);
                   places.store(at, select(best[1] < 0, place_in_channel(x, corner), best[1]));
                 }};
  });
}

void Pool::max(const at::Tensor& input, const at::Tensor& values, const at::Tensor& indices) const {
  check_dtype(name, input.scalar_type(), kRealNumbers);
  Stencil stencil(name, as_batch(values, rank), pool_extents(*this, input, values, false));
  const PoolLayout layout(stencil, *this, input, values);
  find_maxima(stencil, as_batch(input, rank), as_batch(values, rank), as_batch(indices, rank),
              [&](Coordinates at) { return layout.elements(at.slice(2)); });
}

void Pool::max_backward(const at::Tensor& grad, const at::Tensor& indices,
                        const at::Tensor& grad_input) const {
  check_pool_gradient(*this, grad, grad_input);
  check_tensor(name, "indices", indices, grad.sizes(), c10::kLong);
  const c10::DimVector extents = pool_extents(*this, grad_input, grad, true);
  constexpr int64_t kMostWindowsAsked = 256;
  if (c10::multiply_integers(extents) > kMostWindowsAsked)
    return scatter_to_maxima(*this, grad, indices, grad_input);
  Stencil stencil(name, as_batch(grad_input, rank), extents);
  const PoolLayout layout(stencil, *this, grad_input, grad);
  const Array dy = stencil.reads(as_batch(grad, rank));
  const Array places = stencil.reads(as_batch(indices, rank));
  const Array dx = stencil.writes(as_batch(grad_input, rank));
  stencil.sum(grad.scalar_type(), [&](Coordinates at) {
    const Value own = place_in_channel(dx, at.slice(2));
    return Sum{layout.windows(at.slice(2)),
               [=](Coordinates window) {
                 const Values source = join(at.slice(0, 2), window);
                 return Place{source, places.load(source) == own}.load(dy, {});
               },
               [=](Value sum) { dx.store(at, sum); }};
  });
}

void Pool::average(const at::Tensor& input, const at::Tensor& out) const {
  if (input.scalar_type() != c10::kLong) check_dtype(name, input.scalar_type(), kFloats);
  Stencil stencil(name, as_batch(out, rank), pool_extents(*this, input, out, false));
  const PoolLayout layout(stencil, *this, input, out);
  const Array x = stencil.reads(as_batch(input, rank));
  const Array y = stencil.writes(as_batch(out, rank));
  stencil.sum(input.scalar_type(), [&](Coordinates at) {
    return Sum{layout.elements(at.slice(2)),
               [=](Coordinates element) { return x.load(join(at.slice(0, 2), element)); },
               [=](Value sum) { y.store(at, sum / layout.divisor(at.slice(2))); }};
  });
}

void Pool::average_backward(const at::Tensor& grad, const at::Tensor& grad_input) const {
  check_pool_gradient(*this, grad, grad_input);
  Stencil stencil(name, as_batch(grad_input, rank), pool_extents(*this, grad_input, grad, true));
  const PoolLayout layout(stencil, *this, grad_input, grad);
  const Array dy = stencil.reads(as_batch(grad, rank));
  const Array dx = stencil.writes(as_batch(grad_input, rank));
  stencil.sum(grad.scalar_type(), [&](Coordinates at) {
    return Sum{
        layout.windows(at.slice(2)),
        [=](Coordinates window) { return dy.load(join(at.slice(0, 2), window)) / layout.divisor(window); },
        [=](Value sum) { dx.store(at, sum); }};
  });
}

}  // namespace torch_vk::spatial
