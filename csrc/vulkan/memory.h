// A device's caching allocator.
#pragma once

#include <mutex>

#include "vulkan/block_pool.h"
#include "vulkan/memory_stats.h"
#include "vulkan/queue.h"

namespace torch_vk::vulkan {

class Memory {
 public:
  Memory(const Context& context, Queue& queue);

  // Throws OutOfMemory.
  uint64_t allocate(uint64_t size);
  void free(uint64_t address, uint64_t size);
  void release_cached();

  // Throws unless the range lies within one segment.
  Location locate(uint64_t address, uint64_t size);

  MemoryStats stats();
  void edit_stats(void (*edit)(MemoryStats&));
  void set_budget(uint64_t bytes);

 private:
  BlockPool& pool_for(uint64_t size);
  bool grow(BlockPool& pool, uint64_t size);
  [[noreturn]] void refuse(uint64_t size, const std::string& reason);

  const Context& context_;
  Queue& queue_;
  std::mutex mutex_;
  // Apart, so that a small tensor does not keep a large segment from being released.
  BlockPool small_, large_;
  std::map<uint64_t, Buffer> segments_;
  MemoryStats stats_;
};

}  // namespace torch_vk::vulkan
