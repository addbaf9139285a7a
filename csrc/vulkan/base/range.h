#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

namespace torch_vk::vulkan {

constexpr uint64_t round_up(uint64_t value, uint64_t unit) { return (value + unit - 1) / unit * unit; }

// Device addresses that a command reads or writes.
struct Access {
  uint64_t begin;
  uint64_t end;
  bool writes;
  bool creates = false;  // the first write to a new block; the queue finds that out

  // In whole words, since a narrow store may rewrite all of its word.
  bool conflicts_with(const Access& other) const {
    return (writes || other.writes) && begin / 4 < (other.end + 3) / 4 && other.begin / 4 < (end + 3) / 4;
  }
};

inline bool any_conflict(std::span<const Access> some, std::span<const Access> others) {
  return std::ranges::any_of(some, [&](const Access& it) {
    return std::ranges::any_of(others, [&](const Access& other) { return it.conflicts_with(other); });
  });
}

}  // namespace torch_vk::vulkan
