#pragma once

#include <algorithm>
#include <cstdint>
#include <map>

namespace torch_vk::vulkan {

// Memory that graphs keep for themselves has a number. All other memory is in the common pool.
using PoolId = uint64_t;
constexpr PoolId kCommonPool = 0;

struct Gauge {
  int64_t current = 0;
  int64_t peak = 0;
  int64_t added = 0;
  int64_t removed = 0;

  void add(uint64_t amount) {
    added += static_cast<int64_t>(amount);
    current += static_cast<int64_t>(amount);
    peak = std::max(peak, current);
  }
  void remove(uint64_t amount) {
    removed += static_cast<int64_t>(amount);
    current -= static_cast<int64_t>(amount);
  }
};

// Sizes, by their addresses.
struct MemoryMap {
  struct Block {
    uint64_t size, asked;
  };

  std::map<uint64_t, uint64_t> segments;
  std::map<uint64_t, Block> blocks;  // in use
};

struct MemoryStats {
  Gauge blocks, segments, allocated_bytes, reserved_bytes;
  int64_t retries = 0;
  int64_t refusals = 0;
  uint64_t budget = 0;  // the most that may be reserved
};

}  // namespace torch_vk::vulkan
