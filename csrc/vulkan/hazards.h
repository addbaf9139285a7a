// Decides where a batch needs barriers. Validation layers cannot see accesses by address.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "vulkan/range.h"

namespace torch_vk::vulkan {

class Hazards {
 public:
  // Notes a command's accesses, and says whether a barrier must come before it.
  bool admit(std::span<const Access> accesses) {
    const bool barrier =
        unordered_.size() >= kMostTracked || std::ranges::any_of(accesses, [&](const Access& next) {
          return std::ranges::any_of(unordered_, [&](auto& it) { return it.conflicts_with(next); });
        });
    if (barrier) unordered_.clear();
    unordered_.insert(unordered_.end(), accesses.begin(), accesses.end());
    return barrier;
  }

  // After a barrier that was recorded for another reason.
  void clear() { unordered_.clear(); }

 private:
  static constexpr size_t kMostTracked = 64;  // a longer search costs more than the barrier it saves
  std::vector<Access> unordered_;
};

}  // namespace torch_vk::vulkan
