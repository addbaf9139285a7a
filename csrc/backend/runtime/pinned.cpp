#include "backend/runtime/pinned.h"

#include <ATen/core/CachingHostAllocator.h>
#include <c10/core/impl/alloc_cpu.h>
#include <c10/util/Synchronized.h>

#include <map>

namespace torch_vk {
namespace {

using Blocks = std::map<const std::byte*, size_t>;

auto* const blocks = new c10::Synchronized<Blocks>();

void free_pinned(void* data) {
  blocks->withLock([&](Blocks& all) { all.erase(static_cast<std::byte*>(data)); });
  c10::free_cpu(data);
}

class PinnedAllocator final : public at::HostAllocator {
 public:
  c10::DataPtr allocate(size_t size) override {
    void* const data = c10::alloc_cpu(size);
    blocks->withLock([&](Blocks& all) { all.emplace(static_cast<std::byte*>(data), size); });
    return {data, data, free_pinned, c10::kCPU};
  }

  c10::DeleterFnPtr raw_deleter() const override { return free_pinned; }
  void copy_data(void* to, const void* from, size_t size) const override {
    default_copy_data(to, from, size);
  }

  // The device never reads this memory itself, so nothing is held back, cached or counted.
  bool record_event(void* /*data*/, void* /*context*/, c10::Stream /*stream*/) override { return false; }
  void empty_cache() override {}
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

bool is_pinned(const void* data) {
  const auto* const byte = static_cast<const std::byte*>(data);
  return blocks->withLock([&](const Blocks& all) {
    const auto above = all.upper_bound(byte);
    return above != all.begin() && byte < std::prev(above)->first + std::prev(above)->second;
  });
}

}  // namespace torch_vk
