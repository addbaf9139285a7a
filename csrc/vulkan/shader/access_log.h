// What a kernel logs of its accesses and barriers, and the faults that the log shows.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "vulkan/base/range.h"

namespace torch_vk::vulkan {

// Mirrored in kernels/access_log.glsl. Each thread's records come in its own order.
struct LogRecord {
  enum Kind : uint8_t {
    kRead,             // `place` is the address, and `detail` the alignment that the kernel claims
    kWrite,            // likewise
    kSharedRead,       // `place` is the element of the array `detail`
    kSharedWrite,      // likewise
    kMatrixRead,       // those two, by some threads of this one's subgroup
    kMatrixWrite,      // likewise
    kBarrier,          // `detail` tells one from another
    kSubgroupBarrier,  // `place` is the subgroup
    kOutsideArray,     // an element of the array `detail`
  };

  Kind kind;
  uint8_t thread;
  uint16_t count;  // of bytes, or of elements
  uint32_t detail;
  uint32_t group;
  uint32_t unused;
  uint64_t place;
};

// The first race in workgroup memory, divergent barrier, misaligned access, or one outside the `declared`
// ranges. Barriers are compared only in a log that is `whole`.
std::optional<std::string> find_hazard(std::span<const LogRecord> log, bool whole, uint32_t threads,
                                       std::span<const Access> declared);

}  // namespace torch_vk::vulkan
