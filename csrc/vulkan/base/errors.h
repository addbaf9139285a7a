// Failures that the layers above tell apart.
#pragma once

#include <cstdint>
#include <stdexcept>

namespace torch_vk::vulkan {

struct OutOfMemory : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Mirrors the constants in kernels/prelude.glsl. The last comes from the host.
enum class FaultKind : uint8_t { kNone, kIndex, kZeroDivision, kLoopCut, kCheck, kInterrupted };

// The thread that answers for a command. Without one, whoever reads next does.
using Author = uint64_t;
constexpr Author kNoAuthor = 0;

// A launch's error word, and what the first of its threads to set it wrote beside it.
struct Fault {
  uint32_t kind;
  uint32_t message;  // as the launch gave it
  int64_t value;
  int64_t bound;
};

}  // namespace torch_vk::vulkan
