// How a long launch is cut for the watchdog, and what timing its pieces shows.
#pragma once

#include <algorithm>
#include <cmath>

#include "vulkan/base/capabilities.h"

namespace torch_vk::vulkan {

// The workgroups of the next piece. The pieces are even, and outgrow the budget a little to fill the device.
inline uint64_t next_piece(const Capabilities& device, uint64_t groups_left, double group_cost) {
  constexpr double kMostStretch = 4;
  const auto left = static_cast<double>(groups_left);
  const double budgets = left * group_cost / device.watchdog.budget;
  if (budgets <= 1 && groups_left <= device.max_groups) return groups_left;
  const double full_pieces = std::floor(left / device.watchdog.least_piece);
  const double pieces = std::clamp(full_pieces, std::ceil(budgets / kMostStretch), std::ceil(budgets));
  return static_cast<uint64_t>(std::min<double>(std::ceil(left / std::max(pieces, 1.0)), device.max_groups));
}

// How many times faster than its cost says a kernel is taken to be, after a piece of that cost took so long.
// It falls at once and rises by steps. A clock that stands still shows nothing.
inline double next_speedup(const Watchdog& watchdog, double speedup, double cost, double seconds) {
  constexpr double kMostStep = 4;
  if (seconds <= 0) return speedup;
  const double measured = cost / watchdog.budget * Watchdog::kSeconds / seconds;
  return std::clamp(std::min(measured, kMostStep * speedup), 1 / watchdog.most_speedup,
                    watchdog.most_speedup);
}

}  // namespace torch_vk::vulkan
