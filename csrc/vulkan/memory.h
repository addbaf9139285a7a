// A device's caching allocator.
#pragma once

#include <mutex>
#include <unordered_map>

#include "vulkan/block_pool.h"
#include "vulkan/memory_stats.h"
#include "vulkan/queue.h"

namespace torch_vk::vulkan {

class Memory {
 public:
  Memory(const Context& context, Queue& queue);

  // Throws OutOfMemory.
  uint64_t allocate(uint64_t size);
  // Returns the size that was asked for, or 0 if no block starts there.
  uint64_t free(uint64_t address);
  void release_cached();

  // Throws unless the range lies within one segment.
  Location locate(uint64_t address, uint64_t size);

  MemoryStats stats();
  void edit_stats(void (*edit)(MemoryStats&));
  void set_budget(uint64_t bytes);

 private:
  BlockPool& pool_for(uint64_t size);
  bool hoards(uint64_t wanted) const;
  void release_free_segments();
  bool grow(BlockPool& pool, uint64_t size);
  [[noreturn]] void refuse(uint64_t size, const std::string& reason);

  const Context& context_;
  Queue& queue_;
  std::mutex mutex_;
  // Apart, so that a small tensor does not keep a large segment from being released.
  BlockPool small_, large_;
  std::map<uint64_t, Buffer> segments_;
  std::unordered_map<uint64_t, uint64_t> sizes_;  // of the blocks in use
  int64_t peak_ = 0;  // of the bytes in use, since the program last emptied the cache
  MemoryStats stats_;
};

}  // namespace torch_vk::vulkan
