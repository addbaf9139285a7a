// Which source elements each result of an interpolation takes along one dim, and with what weights.
// That depends on shapes alone, so the host works it out, rounding as the CPU's kernels do.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace torch_vk::spatial {

enum class Filter : uint8_t {
  kNearest,
  kNearestExact,
  kLinear,
  kCubic,
  kSmoothLinear,
  kSmoothCubic,
  kLanczos
};

constexpr bool is_nearest(Filter filter) { return filter <= Filter::kNearestExact; }
constexpr bool is_antialiased(Filter filter) { return filter >= Filter::kSmoothLinear; }

// A sparse matrix by rows: row i has the entries from starts[i] up to starts[i + 1].
struct Taps {
  std::vector<int64_t> starts{0};
  std::vector<int64_t> sources;
  std::vector<double> weights;
  int fraction_bits = 0;  // of fixed-point weights

  void add(int64_t source, double weight);
  int64_t longest_row() const;
  Taps transposed(int64_t columns) const;
};

// All its fields are in the key under which its tables are kept.
struct Resampling {
  Filter filter;
  int64_t from;
  int64_t to;
  bool align_corners;
  std::optional<double> scale;
  bool in_double;
  // The CPU has two ways to find the nearest element, which differ in rare cases.
  bool tabulates_nearest = false;
  // Its kernels that are built for vector units fuse the multiply and add that give a position.
  bool fuses = true;

  Taps taps() const;
  // The 16-bit weights with which the CPU resamples bytes.
  Taps fixed_point_taps() const;
};

}  // namespace torch_vk::spatial
