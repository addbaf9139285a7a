#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "vulkan/base/errors.h"
#include "vulkan/base/range.h"

namespace torch_vk::vulkan {

class Pipeline;
const std::string& name_of(const Pipeline& pipeline);

// Words that precede a kernel's own arguments in the push constants; see kernels/prelude.glsl.
constexpr uint32_t kHeaderWords = 4;

// How many arguments follow it there. If not all fit, the address of a buffer that holds them comes first.
constexpr size_t pushed_words(size_t words, uint32_t max_push_bytes) {
  const size_t room = max_push_bytes / 4 - kHeaderWords;
  return words <= room ? words : room - 2;
}

// One launch. The queue splits it as the device's limits and watchdog demand.
struct Dispatch {
  const Pipeline* pipeline;
  std::span<const uint32_t> arguments;
  std::span<const Access> accesses;
  uint64_t groups;
  double group_cost;  // in simple operations
  Author author = kNoAuthor;
  // A user's shader has no header, and counts of workgroups along two more axes.
  std::optional<std::array<uint32_t, 2>> plain = {};
};

}  // namespace torch_vk::vulkan
