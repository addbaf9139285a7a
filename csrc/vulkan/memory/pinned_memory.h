// Host memory that the device's copies read and write directly. Freed blocks are kept for later use.
#pragma once

#include <mutex>

#include "vulkan/memory/block_pool.h"
#include "vulkan/queue/queue.h"

namespace torch_vk::vulkan {

class PinnedMemory {
 public:
  PinnedMemory(const Context& context, Queue& queue) : context_(context), queue_(queue) {}

  // Null if the driver has no room, or none that the host reads quickly.
  std::byte* allocate(uint64_t size);
  // It is reused only once its copies have finished.
  void free(const std::byte* start, uint64_t size);
  void release_cached();

  std::optional<Location> locate(const std::byte* start, uint64_t size);

 private:
  std::optional<Location> find(uint64_t start, uint64_t size) const;
  void take_back_idle();
  void drop_free_segments();
  void grow(uint64_t size);

  const Context& context_;
  Queue& queue_;
  std::mutex mutex_;
  BlockPool pool_;  // all here is by the host's addresses
  std::map<uint64_t, Buffer> segments_;
  std::vector<std::pair<uint64_t, uint64_t>> freed_;
};

}  // namespace torch_vk::vulkan
