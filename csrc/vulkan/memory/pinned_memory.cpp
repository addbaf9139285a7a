#include "vulkan/memory/pinned_memory.h"

namespace torch_vk::vulkan {
namespace {

constexpr uint64_t kPinnedUnit = 256;

}  // namespace

std::byte* PinnedMemory::allocate(uint64_t size) {
  size = round_up(size, kPinnedUnit);
  const std::scoped_lock lock(mutex_);
  take_back_idle();
  std::optional<uint64_t> start = pool_.take(size);
  if (!start) {
    // A tensor that keeps growing fits in no segment that it has left.
    constexpr uint64_t kMostHoarded = 1 << 30;
    if (pool_.reserved() > kMostHoarded) drop_free_segments();
    grow(size);
    start = pool_.take(size);
  }
  return start ? find(*start, size).value().mapped() : nullptr;
}

void PinnedMemory::grow(uint64_t size) try {
  constexpr uint64_t kLeastSegment = 4 << 20;
  constexpr uint64_t kLargestSpare = 256 << 20;
  size =
      std::max(size, std::clamp(round_up(pool_.reserved() / 4, kLeastSegment), kLeastSegment, kLargestSpare));
  const auto choices = memory_choices(context_.adapter, context_.capabilities.features, Placement::kPinned);
  if (size > context_.capabilities.max_allocation ||
      !(choices[0].flags & vk::MemoryPropertyFlagBits::eHostCached))
    return;
  Buffer buffer(context_, size, Placement::kPinned);
  const auto start = reinterpret_cast<uint64_t>(buffer.mapped());
  segments_.emplace(start, std::move(buffer));
  pool_.add_segment(start, size);
} catch (const OutOfMemory&) {  // NOLINT(bugprone-empty-catch): ordinary memory serves instead
}

void PinnedMemory::free(const std::byte* start, uint64_t size) {
  const std::scoped_lock lock(mutex_);
  freed_.emplace_back(reinterpret_cast<uint64_t>(start), round_up(size, kPinnedUnit));
}

void PinnedMemory::take_back_idle() {
  std::erase_if(freed_, [&](const auto& block) {
    const uint64_t address = find(block.first, block.second).value().address();
    if (queue_.blocks_host({address, address + block.second, true})) return false;
    pool_.give_back(block.first, block.second);
    return true;
  });
}

void PinnedMemory::release_cached() {
  const std::scoped_lock lock(mutex_);
  take_back_idle();
  drop_free_segments();
}

void PinnedMemory::drop_free_segments() {
  if (!pool_.has_free_segment()) return;
  queue_.while_idle([&] {
    for (const uint64_t start : pool_.drop_free_segments()) segments_.erase(start);
  });
}

std::optional<Location> PinnedMemory::locate(const std::byte* start, uint64_t size) {
  const std::scoped_lock lock(mutex_);
  return find(reinterpret_cast<uint64_t>(start), size);
}

std::optional<Location> PinnedMemory::find(uint64_t start, uint64_t size) const {
  const auto above = segments_.upper_bound(start);
  if (above == segments_.begin()) return {};
  const auto& [first, buffer] = *std::prev(above);
  return start - first + size <= buffer.size() ? std::optional(Location{&buffer, start - first})
                                               : std::nullopt;
}

}  // namespace torch_vk::vulkan
