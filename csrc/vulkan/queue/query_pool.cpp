#include "vulkan/queue/query_pool.h"

#include <atomic>

#include "vulkan/base/platform.h"

namespace torch_vk::vulkan {
namespace {

constexpr uint32_t kSlotsPerPool = 1024;

std::atomic<Tracer> active_tracer = nullptr;

}  // namespace

void set_tracer(Tracer tracer) { active_tracer = tracer; }

Tracer current_tracer() { return active_tracer; }

QueryPool::QueryPool(const Context& context)
    : context_(context),
      valid_bits_(
          context.adapter.handle.getQueueFamilyProperties()[context.adapter.queue_family].timestampValidBits),
      tick_nanoseconds_(context.adapter.handle.getProperties().limits.timestampPeriod) {}

Timestamp QueryPool::write(vk::CommandBuffer commands, uint64_t batch) {
  if (valid_bits_ == 0) {
    throw std::runtime_error("vk: " + context_.capabilities.driver +
                             " has no timestamps, so nothing can be timed");
  }
  const std::scoped_lock lock(mutex_);
  if (free_slots_.empty()) {
    pools_.push_back(context_.device->createQueryPoolUnique(
        {.queryType = vk::QueryType::eTimestamp, .queryCount = kSlotsPerPool}));
    for (uint32_t i = 1; i <= kSlotsPerPool; ++i) free_slots_.push_back(pools_.size() * kSlotsPerPool - i);
  }
  const uint32_t slot = free_slots_.back();
  free_slots_.pop_back();
  // Commands on one query run in queue order, so a slot may be reused while its last write is pending.
  const vk::QueryPool pool = *pools_[slot / kSlotsPerPool];
  commands.resetQueryPool(pool, slot % kSlotsPerPool, 1);
  commands.writeTimestamp(vk::PipelineStageFlagBits::eBottomOfPipe, pool, slot % kSlotsPerPool);
  return {new Query{slot, batch}, [this](const Query* query) {
            const std::unique_ptr<const Query> owned(query);
            if (in_forked_child()) return;  // the lock's holder may not exist there
            const std::scoped_lock held(mutex_);
            free_slots_.push_back(query->slot);
          }};
}

double QueryPool::nanoseconds_between(const Query& from, const Query& to) {
  const uint32_t unused_bits = 64 - valid_bits_;  // the counter wraps at its own width
  const int64_t difference = static_cast<int64_t>((ticks(to) - ticks(from)) << unused_bits) >> unused_bits;
  return static_cast<double>(difference) * tick_nanoseconds_;
}

uint64_t QueryPool::ticks(const Query& query) {
  const std::scoped_lock lock(mutex_);
  return context_.device
      ->getQueryPoolResult<uint64_t>(*pools_[query.slot / kSlotsPerPool], query.slot % kSlotsPerPool, 1,
                                     sizeof(uint64_t),
                                     vk::QueryResultFlagBits::e64 | vk::QueryResultFlagBits::eWait)
      .value;
}

}  // namespace torch_vk::vulkan
