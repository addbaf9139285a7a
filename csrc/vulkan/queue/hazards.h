// Decides where a batch needs barriers. Validation layers cannot see accesses by address.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "vulkan/base/range.h"

namespace torch_vk::vulkan {

// One that names copies too is slower on NVIDIA's GPUs.
enum class Barrier : uint8_t { kNone, kBetweenKernels, kFull };

class Hazards {
 public:
  // Notes a command's accesses, and says which barrier must come before it.
  Barrier admit(std::span<const Access> accesses, bool is_copy) {
    const bool conflicts = unordered_.size() >= kMostTracked || any_conflict(accesses, unordered_);
    Barrier barrier = Barrier::kNone;
    if (is_copy ? conflicts || forgot_kernels_ : conflicts && has_copy_) {
      barrier = Barrier::kFull;
      clear();
    } else if (conflicts) {
      barrier = Barrier::kBetweenKernels;
      unordered_.clear();
      forgot_kernels_ = true;
    }
    has_copy_ |= is_copy;
    unordered_.insert(unordered_.end(), accesses.begin(), accesses.end());
    return barrier;
  }

  // After a full barrier.
  void clear() {
    unordered_.clear();
    has_copy_ = forgot_kernels_ = false;
  }

 private:
  static constexpr size_t kMostTracked = 64;  // a longer search costs more than the barrier it saves
  std::vector<Access> unordered_;
  bool has_copy_ = false;
  bool forgot_kernels_ = false;  // that no barrier has yet ordered before copies
};

}  // namespace torch_vk::vulkan
