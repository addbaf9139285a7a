#include "vulkan/memory/staging.h"

namespace torch_vk::vulkan {

void Staging::upload(Location to, uint64_t size, const ChunkCopy& produce) {
  const std::scoped_lock lock(upload_mutex_);
  if (upload_ring_.empty()) add_chunks(kChunks);
  for (uint64_t offset = 0; offset < size; offset += kChunk) {
    const uint64_t length = std::min(kChunk, size - offset);
    if (chunk_used_ + length > kChunk) take_next_chunk();
    Chunk& chunk = upload_ring_.back();
    const Location staged{chunk.start.buffer, chunk.start.offset + chunk_used_};
    produce(staged.mapped(), offset, length);
    chunk.last_reader = queue_.copy({to.buffer, to.offset + offset}, staged, length);
    chunk_used_ += round_up(length, 64);
  }
}

void Staging::add_chunks(size_t count) {
  const Buffer& buffer = upload_buffers_.emplace_back(context_, count * kChunk, Placement::kUpload);
  for (size_t i = 0; i < count; ++i) upload_ring_.push_front({{&buffer, i * kChunk}});
}

void Staging::take_next_chunk() {
  queue_.flush();
  try {
    if (upload_ring_.size() < kMostChunks && !queue_.is_done(upload_ring_.front().last_reader))
      add_chunks(upload_ring_.size());
  } catch (const OutOfMemory&) {  // NOLINT(bugprone-empty-catch): the wait serves instead
  }
  queue_.wait(upload_ring_.front().last_reader, Interruptible::kNo);
  upload_ring_.push_back(upload_ring_.front());
  upload_ring_.pop_front();
  chunk_used_ = 0;
}

void Staging::release_cached() {
  const std::scoped_lock lock(upload_mutex_);
  if (upload_ring_.size() <= kChunks) return;
  queue_.while_idle([&] {
    upload_ring_.clear();
    upload_buffers_.clear();
  });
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
