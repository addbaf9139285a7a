#include "ops/spatial/resampling.h"

#include <ATen/native/UpSample.h>

#include <numbers>
#include <numeric>

namespace torch_vk::spatial {
namespace {

namespace native = at::native;

// How far a filter reaches to each side.
int64_t filter_radius(Filter filter) {
  if (filter == Filter::kLanczos) return 3;
  return filter == Filter::kCubic || filter == Filter::kSmoothCubic ? 2 : 1;
}

template <class Real>
Real filter_weight(Filter filter, Real offset) {
  const Real distance = std::abs(offset);
  const int64_t radius = filter_radius(filter);
  if (distance >= radius) return 0;
  if (radius == 1) return 1 - distance;
  if (radius == 2) {
    const Real slope = filter == Filter::kCubic ? -0.75 : -0.5;
    return distance < 1 ? native::cubic_convolution1(distance, slope)
                        : native::cubic_convolution2(distance, slope);
  }
  const auto sinc = [](Real x) { return x == 0 ? 1 : std::sin(x) / x; };
  return sinc(distance * std::numbers::pi_v<Real>) * sinc(distance / 3 * std::numbers::pi_v<Real>);
}

// Where result i lies among the source elements.
template <class Real>
Real source_position(const Resampling& it, Real step, int64_t i) {
  constexpr Real kHalf = 0.5;
  if (it.align_corners) return step * i;
  const Real centre = step * (i + kHalf);
  const Real position = it.fuses ? std::fma(step, i + kHalf, -kHalf) : centre - kHalf;
  return it.filter == Filter::kCubic ? position : std::max<Real>(position, 0);
}

template <class Real>
int64_t nearest_source(const Resampling& it, Real step, int64_t i) {
  const bool exact = it.filter == Filter::kNearestExact;
  if (!it.tabulates_nearest)
    return (exact ? native::nearest_exact_idx : native::nearest_idx)(i, it.from, it.to, it.scale);
  const auto position = static_cast<float>(exact ? source_position(it, step, i) + 0.5 : step * i);
  return std::min(static_cast<int64_t>(position), it.from - 1);
}

// Taps beyond the ends fall on the end elements.
template <class Real>
void add_interpolating_row(Taps& taps, const Resampling& it, Real step, int64_t i) {
  int64_t below = i;
  Real fraction = 0;
  if (it.filter == Filter::kCubic || it.from != it.to) {
    native::guard_index_and_lambda(source_position(it, step, i), it.from, below, fraction);
  }
  const int64_t radius = filter_radius(it.filter);
  for (int64_t offset = 1 - radius; offset <= radius; ++offset) {
    taps.add(std::clamp<int64_t>(below + offset, 0, it.from - 1),
             filter_weight<Real>(it.filter, offset - fraction));
  }
}

// When shrinking, the filter is stretched. Taps beyond the ends are dropped, and the rest sum to 1.
template <class Real>
void add_antialiased_row(Taps& taps, const Resampling& it, Real step, int64_t i) {
  const Real stretch = std::max<Real>(step, 1);
  const Real squeeze = 1.0 / stretch;
  const Real reach = stretch * filter_radius(it.filter);
  const Real centre = step * (i + 0.5);
  const auto edge = [&](Real position) {
    return static_cast<int64_t>(std::clamp<double>(position + 0.5, 0, it.from));
  };
  const size_t first = taps.weights.size();
  Real total = 0;
  for (int64_t source = edge(centre - reach); source < edge(centre + reach); ++source) {
    const Real weight = filter_weight<Real>(it.filter, (source - centre + 0.5) * squeeze);
    taps.add(source, weight);
    total += weight;
  }
  for (size_t k = first; total != 0 && k < taps.weights.size(); ++k) taps.weights[k] /= total;
}

template <class Real>
Taps tabulate(const Resampling& it) {
  const Real step = native::area_pixel_compute_scale<Real>(it.from, it.to, it.align_corners, it.scale);
  Taps taps;
  for (int64_t i = 0; i < it.to; ++i) {
    if (is_nearest(it.filter)) {
      taps.add(std::max<int64_t>(nearest_source(it, step, i), 0), 1);
    } else if (is_antialiased(it.filter)) {
      add_antialiased_row(taps, it, step, i);
    } else {
      add_interpolating_row(taps, it, step, i);
    }
    taps.starts.push_back(std::ssize(taps.sources));
  }
  return taps;
}

}  // namespace

void Taps::add(int64_t source, double weight) {
  sources.push_back(source);
  weights.push_back(weight);
}

int64_t Taps::longest_row() const {
  int64_t longest = 0;
  for (size_t row = 1; row < starts.size(); ++row) longest = std::max(longest, starts[row] - starts[row - 1]);
  return longest;
}

Taps Taps::transposed(int64_t columns) const {
  Taps other{std::vector<int64_t>(columns + 1), sources, weights};
  for (const int64_t source : sources) ++other.starts[source + 1];
  std::partial_sum(other.starts.begin(), other.starts.end(), other.starts.begin());
  std::vector<int64_t> next = other.starts;
  for (int64_t row = 0; row + 1 < std::ssize(starts); ++row) {
    for (int64_t k = starts[row]; k < starts[row + 1]; ++k) {
      const int64_t slot = next[sources[k]]++;
      other.sources[slot] = row;
      other.weights[slot] = weights[k];
    }
  }
  return other;
}

Taps Resampling::taps() const { return in_double ? tabulate<double>(*this) : tabulate<float>(*this); }

Taps Resampling::fixed_point_taps() const {
  const Taps exact = tabulate<double>(*this);
  // Weights that fall on one element are rounded together.
  Taps merged;
  double greatest = 0;
  for (int64_t row = 0; row < to; ++row) {
    for (int64_t k = exact.starts[row]; k < exact.starts[row + 1]; ++k) {
      if (k == exact.starts[row] || exact.sources[k] != merged.sources.back())
        merged.add(exact.sources[k], 0);
      greatest = std::max(greatest, merged.weights.back() += exact.weights[k]);
    }
    merged.starts.push_back(std::ssize(merged.sources));
  }
  // As many bits as 16-bit weights and 32-bit sums have room for.
  merged.fraction_bits = 22;
  while (std::round(std::ldexp(greatest, merged.fraction_bits)) > INT16_MAX) --merged.fraction_bits;
  for (double& weight : merged.weights) weight = std::round(std::ldexp(weight, merged.fraction_bits));
  return merged;
}

}  // namespace torch_vk::spatial
