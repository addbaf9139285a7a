// The slots that a queue writes timestamps into. There are as many as are held at once.
#pragma once

#include <mutex>
#include <vector>

#include "vulkan/adapter/context.h"
#include "vulkan/queue/timestamp.h"

namespace torch_vk::vulkan {

class QueryPool {
 public:
  explicit QueryPool(const Context& context);

  // Reads the clock when the commands before it have finished.
  Timestamp write(vk::CommandBuffer commands, uint64_t batch);

  // Both batches must have finished. Negative if `to` came first.
  double nanoseconds_between(const Query& from, const Query& to);

 private:
  uint64_t ticks(const Query& query);

  const Context& context_;
  const uint32_t valid_bits_;
  const double tick_nanoseconds_;

  std::mutex mutex_;
  std::vector<vk::UniqueQueryPool> pools_;
  std::vector<uint32_t> free_slots_;
};

}  // namespace torch_vk::vulkan
