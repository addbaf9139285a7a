#include "vulkan/memory/memory.h"

#include <iomanip>
#include <sstream>

#include "vulkan/base/errors.h"

namespace torch_vk::vulkan {
namespace {

constexpr uint64_t kMiB = 1 << 20;
constexpr uint64_t kBlockUnit = 256;  // also the padding that lets kernels read whole vectors
constexpr uint64_t kLargestSmallBlock = kMiB;
constexpr uint64_t kLeastSmallSegment = 4 * kMiB;
constexpr uint64_t kLeastLargeSegment = 32 * kMiB;
constexpr uint64_t kLargestSpare = 256 * kMiB;

std::string in_mib(uint64_t bytes) {
  std::ostringstream text;
  text << std::fixed << std::setprecision(2) << static_cast<double>(bytes) / kMiB << " MiB";
  return text.str();
}

// Where the GPU shares the host's memory, using all of it brings the kernel's OOM killer, not an error.
uint64_t default_budget(const Context& context) {
  if (context.capabilities.type == DeviceType::kDiscrete) return context.capabilities.total_memory;
  uint64_t available = 0;
  for (const MemoryChoice& it :
       memory_choices(context.adapter, context.capabilities.features, Placement::kDevice))
    available += room_in_heap(context.adapter, it.heap);
  return available / 10 * 9;
}

}  // namespace

Memory::Memory(const Context& context, Queue& queue) : context_(context), queue_(queue) {
  stats_.budget = default_budget(context);
}

uint64_t Memory::allocate(uint64_t asked, PoolId pool_id) {
  const uint64_t limit = context_.capabilities.max_allocation / kBlockUnit * kBlockUnit;
  queue_.refuse_if_lost();
  std::unique_lock lock(mutex_);
  if (asked > limit) refuse(asked, "the driver's largest allocation is " + in_mib(limit));
  const uint64_t size = round_up(asked, kBlockUnit);
  BlockPool& pool = pool_for(size, pool_id);
  std::optional<uint64_t> address = pool.take(size);
  if (!address) {
    const auto release = [&] {
      lock.unlock();
      release_free_segments();
      lock.lock();
    };
    // Segments grow with the pool, so that there are few of them.
    const auto growth = [&] {
      const uint64_t least = &pool == &large_ ? kLeastLargeSegment : kLeastSmallSegment;
      const uint64_t spare = std::clamp(pool.reserved() / 4, least, kLargestSpare);
      return std::min(round_up(std::max(size, spare), 2 * kMiB), limit);
    };
    if (hoards(size)) release();
    if (!grow(pool, growth())) {
      ++stats_.retries;
      release();
      grow(pool, std::min(round_up(size, kMiB), limit));
    }
    address = pool.take(size);
    if (!address) refuse_for_lack(size);
  }
  return hand_out(*address, asked, pool);
}

uint64_t Memory::allocate_shared(uint64_t asked, const SharedHandle* imported) {
  const uint64_t size = round_up(asked, kBlockUnit);
  release_free_segments(&shared_);
  std::unique_lock lock(mutex_);
  std::optional<uint64_t> address = add_buffer(size, Placement::kShared, imported);
  if (!address) {
    lock.unlock();
    release_free_segments();
    lock.lock();
    address = add_buffer(size, Placement::kShared, imported);
  }
  if (!address) refuse_for_lack(size);
  shared_.add_taken_segment(*address, size);
  return hand_out(*address, asked, shared_);
}

uint64_t Memory::hand_out(uint64_t address, uint64_t asked, BlockPool& pool) {
  stats_.blocks.add(1);
  stats_.allocated_bytes.add(round_up(asked, kBlockUnit));
  peak_ = std::max(peak_, stats_.allocated_bytes.current);
  in_use_.emplace(address, Block{asked, &pool});
  return address;
}

uint64_t Memory::free(uint64_t address) {
  const std::scoped_lock lock(mutex_);
  const auto found = in_use_.extract(address);
  if (!found) return 0;
  const Block& block = found.mapped();
  if (!give_back_unless_held(address, block)) freed_but_held_.emplace(address, block);
  stats_.blocks.remove(1);
  stats_.allocated_bytes.remove(round_up(block.asked, kBlockUnit));
  return block.asked;
}

bool Memory::give_back_unless_held(uint64_t address, const Block& block) {
  const uint64_t size = round_up(block.asked, kBlockUnit);
  const auto held = held_.lower_bound(address);
  if (held != held_.end() && *held < address + size) return false;
  block.pool->give_back(address, size);
  return true;
}

void Memory::join_pool(PoolId pool) {
  const std::scoped_lock lock(mutex_);
  ++graph_pools_[pool].graphs;
}

void Memory::leave_pool(PoolId pool, std::span<const uint64_t> held) {
  const std::scoped_lock lock(mutex_);
  --graph_pools_.at(pool).graphs;
  for (const uint64_t address : held) held_.erase(held_.find(address));
  std::erase_if(freed_but_held_, [&](const auto& it) { return give_back_unless_held(it.first, it.second); });
}

bool Memory::hold(PoolId pool, uint64_t address) {
  const std::scoped_lock lock(mutex_);
  if (graph_pools_.at(pool).blocks.contains(address)) return false;
  held_.insert(address);
  return true;
}

void Memory::release_cached() {
  release_free_segments();
  const std::scoped_lock lock(mutex_);
  peak_ = stats_.allocated_bytes.current;
}

// A tensor that keeps growing fits in no segment that it has left. Releasing those costs a wait, so it is
// put off until they are as large as all that was ever in use. One segment of each pool is no hoard.
bool Memory::hoards(uint64_t wanted) {
  const Gauge& in_use = stats_.allocated_bytes;
  const uint64_t peak = std::max<uint64_t>(std::min(peak_, in_use.peak), in_use.current + wanted);
  return stats_.reserved_bytes.current + wanted > std::max(2 * peak, 2 * kLeastLargeSegment) &&
         std::ranges::any_of(releasable_pools(), &BlockPool::has_free_segment);
}

void Memory::release_free_segments(BlockPool* only) {
  // MoltenVK loses the device if any addressable buffer goes while any work is pending.
  queue_.while_idle([&] {
    const std::scoped_lock lock(mutex_);
    for (BlockPool* pool : only != nullptr ? std::vector{only} : releasable_pools()) {
      for (const uint64_t address : pool->drop_free_segments()) {
        stats_.segments.remove(1);
        stats_.reserved_bytes.remove(segments_.at(address).size());
        segments_.erase(address);
      }
    }
    std::erase_if(graph_pools_,
                  [](const auto& it) { return it.second.graphs == 0 && it.second.blocks.reserved() == 0; });
  });
}

Location Memory::locate(uint64_t address, uint64_t size) {
  const std::scoped_lock lock(mutex_);
  if (const auto above = segments_.upper_bound(address); above != segments_.begin()) {
    const auto& [start, buffer] = *std::prev(above);
    if (address - start + size <= buffer.size()) return {&buffer, address - start};
  }
  throw std::invalid_argument("vk: a tensor's data is not in this device's memory");
}

MemoryMap Memory::map() {
  const std::scoped_lock lock(mutex_);
  MemoryMap result;
  for (const auto& [address, buffer] : segments_) result.segments.emplace(address, buffer.size());
  for (const auto& [address, block] : in_use_)
    result.blocks[address] = {round_up(block.asked, kBlockUnit), block.asked};
  return result;
}

MemoryStats Memory::stats() {
  const std::scoped_lock lock(mutex_);
  return stats_;
}

void Memory::edit_stats(void (*edit)(MemoryStats&)) {
  const std::scoped_lock lock(mutex_);
  edit(stats_);
}

void Memory::set_budget(uint64_t bytes) {
  const std::scoped_lock lock(mutex_);
  stats_.budget = bytes;
}

BlockPool& Memory::pool_for(uint64_t size, PoolId pool) {
  if (pool != kCommonPool) return graph_pools_.at(pool).blocks;
  return size <= kLargestSmallBlock ? small_ : large_;
}

std::vector<BlockPool*> Memory::releasable_pools() {
  std::vector pools{&small_, &large_, &shared_};
  for (auto& [id, pool] : graph_pools_) {
    if (pool.graphs == 0) pools.push_back(&pool.blocks);
  }
  return pools;
}

bool Memory::grow(BlockPool& pool, uint64_t size) {
  const std::optional<uint64_t> address = add_buffer(size, Placement::kDevice);
  if (address) pool.add_segment(*address, size);
  return address.has_value();
}

std::optional<uint64_t> Memory::add_buffer(uint64_t size, Placement placement,
                                           const SharedHandle* imported) try {
  if (stats_.reserved_bytes.current + size > stats_.budget) return std::nullopt;
  Buffer buffer(context_, size, placement, imported);
  const uint64_t address = buffer.address();
  segments_.emplace(address, std::move(buffer));
  stats_.segments.add(1);
  stats_.reserved_bytes.add(size);
  return address;
} catch (const OutOfMemory&) {
  return std::nullopt;
}

void Memory::refuse_for_lack(uint64_t size) {
  const bool within_limit = stats_.reserved_bytes.current + size < stats_.budget;
  refuse(size, (within_limit ? "the driver has no more, though the limit is " : "the limit is ") +
                   in_mib(stats_.budget));
}

void Memory::refuse(uint64_t size, const std::string& reason) {
  ++stats_.refusals;
  throw OutOfMemory("vk out of memory. Tried to allocate " + in_mib(size) + " on " +
                    context_.capabilities.name + " with " + in_mib(stats_.allocated_bytes.current) +
                    " allocated and " + in_mib(stats_.reserved_bytes.current) + " reserved; " + reason + ".");
}

}  // namespace torch_vk::vulkan
