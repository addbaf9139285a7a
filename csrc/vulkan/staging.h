// Transfers between host memory and device memory that the host may not touch now.
// They pass in chunks through a ring, so that the host's copying overlaps the device's.
#pragma once

#include "vulkan/queue.h"
#include "vulkan/transfer.h"

namespace torch_vk::vulkan {

class Staging {
 public:
  Staging(const Context& context, Queue& queue) : context_(context), queue_(queue) {}

  // The source may be freed on return. Waits only when the ring is full.
  void upload(Location to, uint64_t size, const ChunkCopy& produce);

  void download(Location from, uint64_t size, const ChunkCopy& consume);

 private:
  static constexpr uint64_t kChunk = 4 << 20;
  static constexpr size_t kChunks = 4;

  const Context& context_;
  Queue& queue_;

  std::mutex upload_mutex_;
  std::optional<Buffer> upload_ring_;
  std::array<uint64_t, kChunks> last_reader_{};  // batch numbers
  size_t chunk_ = 0;
  uint64_t chunk_used_ = 0;

  std::mutex download_mutex_;
  std::optional<Buffer> download_ring_;
};

}  // namespace torch_vk::vulkan
