#include "vulkan/staging.h"

namespace torch_vk::vulkan {

void Staging::upload(Location to, uint64_t size, const ChunkCopy& produce) {
  const std::scoped_lock lock(upload_mutex_);
  if (!upload_ring_) upload_ring_.emplace(context_, kChunks * kChunk, Placement::kUpload);
  for (uint64_t offset = 0; offset < size; offset += kChunk) {
    const uint64_t length = std::min(kChunk, size - offset);
    if (chunk_used_ + length > kChunk) {
      const size_t next = (chunk_ + 1) % kChunks;
      queue_.flush();
      queue_.wait(last_reader_[next], Interruptible::kNo);
      chunk_ = next;
      chunk_used_ = 0;
    }
    const Location staged{&*upload_ring_, chunk_ * kChunk + chunk_used_};
    produce(staged.mapped(), offset, length);
    last_reader_[chunk_] = queue_.copy({to.buffer, to.offset + offset}, staged, length);
    chunk_used_ += round_up(length, 64);
  }
}

void Staging::download(Location from, uint64_t size, const ChunkCopy& consume) {
  // Long work is awaited here, where an interrupt can end the wait.
  if (queue_.has_long_work()) queue_.wait(queue_.flush());
  const std::scoped_lock lock(download_mutex_);
  if (!download_ring_) download_ring_.emplace(context_, kChunks * kChunk, Placement::kDownload);
  const uint64_t count = round_up(size, kChunk) / kChunk;
  const auto length = [&](uint64_t chunk) { return std::min(kChunk, size - chunk * kChunk); };
  const auto staged = [&](uint64_t chunk) { return Location{&*download_ring_, chunk % kChunks * kChunk}; };
  std::array<uint64_t, kChunks> writer{};
  for (uint64_t arrived = 0, asked = 0; arrived < count; ++arrived) {
    for (; asked < std::min(count, arrived + kChunks); ++asked) {
      writer[asked % kChunks] =
          queue_.copy(staged(asked), {from.buffer, from.offset + asked * kChunk}, length(asked));
      queue_.flush();
    }
    queue_.wait(writer[arrived % kChunks], Interruptible::kNo);
    consume(staged(arrived).mapped(), arrived * kChunk, length(arrived));
  }
}

}  // namespace torch_vk::vulkan
