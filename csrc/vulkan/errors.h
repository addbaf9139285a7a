// Failures that the layers above tell apart.
#pragma once

#include <cstdint>
#include <stdexcept>

namespace torch_vk::vulkan {

struct OutOfMemory : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Mirrors the constants in kernels/prelude.glsl.
enum class FaultKind : uint8_t { kNone, kIndex, kZeroDivision, kLoopCut, kCheck };

// The error word, and what the first kernel to set it wrote beside it.
struct Fault {
  uint32_t kind;
  uint32_t message;  // as the launch gave it
  int64_t value;
  int64_t bound;
};

}  // namespace torch_vk::vulkan
