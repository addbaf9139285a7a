// Transfers between host memory and device memory that the host may not touch now.
// They pass in chunks through a ring, so that the host's copying overlaps the device's.
#pragma once

#include "vulkan/memory/transfer.h"
#include "vulkan/queue/queue.h"

namespace torch_vk::vulkan {

class Staging {
 public:
  Staging(const Context& context, Queue& queue) : context_(context), queue_(queue) {}

  // The source may be freed on return. The ring grows while the device is behind, and this waits only once
  // it can grow no more.
  void upload(Location to, uint64_t size, const ChunkCopy& produce);
  // Gives back what the ring has grown by.
  void release_cached();

  void download(Location from, uint64_t size, const ChunkCopy& consume);

 private:
  static constexpr uint64_t kChunk = 4 << 20;
  static constexpr size_t kChunks = 4;
  static constexpr size_t kMostChunks = 64;

  struct Chunk {
    Location start;
    uint64_t last_reader = 0;  // a batch number
  };

  void add_chunks(size_t count);
  void take_next_chunk();

  const Context& context_;
  Queue& queue_;

  std::mutex upload_mutex_;
  std::deque<Buffer> upload_buffers_;
  std::deque<Chunk> upload_ring_;  // the last is being filled
  uint64_t chunk_used_ = 0;

  std::mutex download_mutex_;
  std::optional<Buffer> download_ring_;
};

}  // namespace torch_vk::vulkan
