#include "backend/runtime/pinned.h"

#include <ATen/core/CachingHostAllocator.h>
#include <c10/core/impl/alloc_cpu.h>
#include <c10/util/Synchronized.h>

#include <map>

#include "backend/runtime/devices.h"
#include "vulkan/base/platform.h"

namespace torch_vk {
namespace {

struct PinnedBlock {
  size_t size;
  vulkan::Device* owner;  // null for ordinary memory
};

using Blocks = std::map<const std::byte*, PinnedBlock>;

auto* const blocks = new c10::Synchronized<Blocks>();

std::optional<PinnedBlock> block_holding(const void* data) {
  const auto* const byte = static_cast<const std::byte*>(data);
  return blocks->withLock([&](const Blocks& all) -> std::optional<PinnedBlock> {
    const auto above = all.upper_bound(byte);
    if (above == all.begin() || byte >= std::prev(above)->first + std::prev(above)->second.size) return {};
    return std::prev(above)->second;
  });
}

void free_pinned(void* data) {
  auto* const start = static_cast<std::byte*>(data);
  const auto found = blocks->withLock([&](Blocks& all) { return all.extract(start); });
  if (!found || found.mapped().owner == nullptr) return c10::free_cpu(data);
  if (!vulkan::in_forked_child()) found.mapped().owner->free_pinned(start, found.mapped().size);
}

class PinnedAllocator final : public at::HostAllocator {
 public:
  c10::DataPtr allocate(size_t size) override {
    const bool asks_device =
        size > 0 && !vulkan::in_forked_child() &&
        (pinning_starts_device ? vulkan::Device::count() > 0 : vulkan::Device::is_started(current_index()));
    vulkan::Device* const device = asks_device ? &vulkan_device(current_index()) : nullptr;
    std::byte* const direct = asks_device ? device->allocate_pinned(size) : nullptr;
    auto* const data = direct != nullptr ? direct : static_cast<std::byte*>(c10::alloc_cpu(size));
    if (size > 0)
      blocks->withLock([&](Blocks& all) { all[data] = {size, direct != nullptr ? device : nullptr}; });
    return {data, data, free_pinned, c10::kCPU};
  }

  c10::DeleterFnPtr raw_deleter() const override { return free_pinned; }
  void copy_data(void* to, const void* from, size_t size) const override {
    default_copy_data(to, from, size);
  }

  // The queue knows which copies use a block.
  bool record_event(void* /*data*/, void* /*context*/, c10::Stream /*stream*/) override { return true; }

  void empty_cache() override {
    for (int index = 0; index < vulkan::Device::kMost && !vulkan::in_forked_child(); ++index) {
      if (vulkan::Device::is_started(index)) vulkan::Device::get(index).release_pinned();
    }
  }

  at::HostStats get_stats() override { return {}; }
  void reset_accumulated_stats() override {}
  void reset_peak_stats() override {}
};

PinnedAllocator* const host_allocator = [] {
  auto* const instance = new PinnedAllocator();
  at::setHostAllocator(c10::DeviceType::PrivateUse1, instance);
  return instance;
}();

}  // namespace

c10::Allocator* pinned_allocator() { return host_allocator; }

bool is_pinned(const void* data) { return block_holding(data).has_value(); }

void await_copies(const c10::Storage& host, bool writes) {
  const std::optional<PinnedBlock> block = block_holding(host.data());
  if (block && block->owner != nullptr)
    block->owner->await_pinned(static_cast<const std::byte*>(host.data()), host.nbytes(), writes);
}

}  // namespace torch_vk
