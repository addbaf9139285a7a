// A device's caching allocator.
#pragma once

#include <mutex>
#include <unordered_map>

#include "vulkan/memory/block_pool.h"
#include "vulkan/memory/memory_stats.h"
#include "vulkan/queue/queue.h"

namespace torch_vk::vulkan {

class Memory {
 public:
  Memory(const Context& context, Queue& queue);

  // Throws OutOfMemory.
  uint64_t allocate(uint64_t size, PoolId pool);
  // A buffer of its own, which is never reused, since other processes may still have it. Waits for all work.
  uint64_t allocate_shared(uint64_t size, const SharedHandle* imported);
  // Returns the size that was asked for, or 0 if no block starts there.
  uint64_t free(uint64_t address);
  void release_cached();

  // A graph's pool keeps even its free blocks, from the first graph that joins it until the last one leaves.
  void join_pool(PoolId pool);
  void leave_pool(PoolId pool, std::span<const uint64_t> held);
  // Until then the block at this address is not reused, even if it is freed. False if it is in that pool.
  bool hold(PoolId pool, uint64_t address);

  // Throws unless the range lies within one segment.
  Location locate(uint64_t address, uint64_t size);

  MemoryMap map();
  MemoryStats stats();
  void edit_stats(void (*edit)(MemoryStats&));
  void set_budget(uint64_t bytes);

 private:
  struct Block {
    uint64_t asked;
    BlockPool* pool;
  };

  struct GraphPool {
    BlockPool blocks;
    int graphs = 0;
  };

  BlockPool& pool_for(uint64_t size, PoolId pool);
  std::vector<BlockPool*> releasable_pools();
  bool give_back_unless_held(uint64_t address, const Block& block);
  bool hoards(uint64_t wanted);
  void release_free_segments(BlockPool* only = nullptr);
  bool grow(BlockPool& pool, uint64_t size);
  std::optional<uint64_t> add_buffer(uint64_t size, Placement placement,
                                     const SharedHandle* imported = nullptr);
  uint64_t hand_out(uint64_t address, uint64_t asked, BlockPool& pool);
  [[noreturn]] void refuse_for_lack(uint64_t size);
  [[noreturn]] void refuse(uint64_t size, const std::string& reason);

  const Context& context_;
  Queue& queue_;
  std::mutex mutex_;
  // Apart, so that a small tensor does not keep a large segment from being released.
  BlockPool small_, large_;
  BlockPool shared_;
  std::map<uint64_t, Buffer> segments_;
  std::map<PoolId, GraphPool> graph_pools_;
  std::unordered_map<uint64_t, Block> in_use_;
  std::multiset<uint64_t> held_;
  std::map<uint64_t, Block> freed_but_held_;
  int64_t peak_ = 0;  // of the bytes in use, since the program last emptied the cache
  MemoryStats stats_;
};

}  // namespace torch_vk::vulkan
