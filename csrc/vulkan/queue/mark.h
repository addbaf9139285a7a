#pragma once

#include <algorithm>
#include <cstdint>

namespace torch_vk::vulkan {

// A point in a device's work: a batch of its queue, and a copy of its second one. Zero is before the first.
struct Mark {
  uint64_t batch = 0;
  uint64_t copy = 0;

  Mark with(const Mark& other) const { return {std::max(batch, other.batch), std::max(copy, other.copy)}; }
};

}  // namespace torch_vk::vulkan
