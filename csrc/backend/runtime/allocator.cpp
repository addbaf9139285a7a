#include "backend/runtime/allocator.h"

#include <ATen/EmptyTensor.h>
#include <c10/core/CachingDeviceAllocator.h>

#include <deque>
#include <ranges>

#include "backend/runtime/devices.h"
#include "backend/runtime/graph.h"
#include "backend/runtime/table_cache.h"
#include "vulkan/base/platform.h"

namespace torch_vk {
namespace {

using vulkan::Gauge;
using vulkan::MemoryStats;

uint64_t untagged(const void* data, c10::DeviceIndex index) {
  return reinterpret_cast<uint64_t>(data) ^ address_tag(index);
}

std::atomic<MemoryObserver> memory_observer = nullptr;

// To the memory's history, and for profile_memory=True.
void report(void* data, c10::DeviceIndex index, int64_t change) {
  if (const MemoryObserver observer = memory_observer) observer(index, untagged(data, index), change);
  if (!c10::memoryProfilingEnabled()) return;
  const MemoryStats stats = vulkan::Device::get(index).memory_stats();
  c10::reportMemoryUsageToProfiler(data, change, stats.allocated_bytes.current, stats.reserved_bytes.current,
                                   {kVk, index});
}

// Gets only the pointer, since copy-on-write storage allows no other context.
void free_block(void* data) {
  if (vulkan::in_forked_child()) return;  // a lock may be held by a thread that no longer exists
  for (c10::DeviceIndex index = 0; index < vulkan::Device::kMost; ++index) {
    if (!vulkan::Device::is_started(index)) continue;
    if (const uint64_t size = vulkan::Device::get(index).free(untagged(data, index))) {
      return report(data, index, -static_cast<int64_t>(size));
    }
  }
}

auto gauges(MemoryStats& stats) {
  return std::array{&stats.blocks, &stats.segments, &stats.allocated_bytes, &stats.reserved_bytes};
}

class Allocator final : public c10::DeviceAllocator {
 public:
  // A negative index follows the current device.
  explicit Allocator(c10::DeviceIndex index) : index_(index) {}

  c10::DataPtr allocate(size_t size) override {
    const c10::Device location(kVk, own_index());
    vulkan::Device& device = vulkan_device(location);
    if (size == 0) return {nullptr, location};
    const Graph* const graph = Graph::capturing(location.index());
    try {
      const uint64_t address = device.allocate(size, graph != nullptr ? graph->pool() : vulkan::kCommonPool);
      // NOLINTNEXTLINE(performance-no-int-to-ptr): the host never follows it
      auto* const data = reinterpret_cast<void*>(address ^ address_tag(location.index()));
      report(data, location.index(), static_cast<int64_t>(size));
      return {data, data, free_block, location};
    } catch (const vulkan::OutOfMemory& error) {
      TORCH_CHECK_WITH(OutOfMemoryError, false, error.what());
    }
  }

  void copy_data(void* to, const void* from, size_t size) const override {
    const c10::DeviceIndex index = own_index();
    if (size > 0) copy_bytes(index, untagged(to, index), untagged(from, index), size);
  }

  bool initialized() override {
    return std::ranges::any_of(std::views::iota(0, vulkan::Device::kMost), vulkan::Device::is_started);
  }

  void emptyCache(c10::MempoolId_t /*pool*/) override {
    forget_tables();
    for (int index = 0; index < vulkan::Device::kMost; ++index) {
      if (vulkan::Device::is_started(index)) vulkan::Device::get(index).release_cached();
    }
  }

  // A block's next user waits for the copies that still use it, whatever their stream.
  void recordStream(const c10::DataPtr& /*data*/, c10::Stream /*stream*/) override {}

  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex index) override {
    const MemoryStats own = vulkan_device(index).memory_stats();
    const auto total = [](const Gauge& gauge) {
      c10::CachingAllocator::StatArray stats;
      stats[0] = {gauge.current, gauge.peak, gauge.added, gauge.removed};
      return stats;
    };
    c10::CachingDeviceAllocator::DeviceStats stats;
    stats.allocation = stats.active = total(own.blocks);
    stats.segment = total(own.segments);
    stats.allocated_bytes = stats.active_bytes = total(own.allocated_bytes);
    stats.reserved_bytes = total(own.reserved_bytes);
    stats.num_alloc_retries = own.retries;
    stats.num_ooms = own.refusals;
    stats.num_device_alloc = own.segments.added;
    stats.num_device_free = own.segments.removed;
    return stats;
  }

  void resetAccumulatedStats(c10::DeviceIndex index) override {
    vulkan_device(index).edit_memory_stats([](MemoryStats& stats) {
      for (Gauge* gauge : gauges(stats)) gauge->added = gauge->removed = 0;
      stats.retries = stats.refusals = 0;
    });
  }

  void resetPeakStats(c10::DeviceIndex index) override {
    vulkan_device(index).edit_memory_stats([](MemoryStats& stats) {
      for (Gauge* gauge : gauges(stats)) gauge->peak = gauge->current;
    });
  }

  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex index) override {
    vulkan::Device& device = vulkan_device(index);
    const uint64_t total = device.capabilities().total_memory;
    return {total - std::min<uint64_t>(device.memory_stats().reserved_bytes.current, total), total};
  }

 private:
  c10::DeviceIndex own_index() const { return index_ < 0 ? current_index() : index_; }

  c10::DeviceIndex index_;
};

// Never destroyed, as tensors may outlive this library's statics. A storage keeps its own device's, because
// PyTorch copies a lazy clone with it, whichever device is current.
auto* const allocators = [] {
  c10::SetAllocator(kVk, new Allocator(-1));
  auto* const each = new std::deque<Allocator>();
  for (c10::DeviceIndex index = 0; index < vulkan::Device::kMost; ++index) each->emplace_back(index);
  return each;
}();

Allocator* allocator_of(c10::Device device) {
  const c10::DeviceIndex index = device.has_index() ? device.index() : current_index();
  if (index >= vulkan::Device::kMost) check_device_index(index);
  return &(*allocators)[index];
}

constexpr c10::DispatchKeySet kKeys(c10::DispatchKey::PrivateUse1);

}  // namespace

void set_memory_observer(MemoryObserver observer) { memory_observer = observer; }

at::Tensor new_tensor(c10::IntArrayRef sizes, c10::ScalarType dtype, c10::Device device,
                      std::optional<c10::MemoryFormat> format) {
  return at::detail::empty_generic(sizes, allocator_of(device), kKeys, dtype, format);
}

at::Tensor new_tensor(c10::IntArrayRef sizes, c10::IntArrayRef strides, c10::ScalarType dtype,
                      c10::Device device) {
  return at::detail::empty_strided_generic(sizes, strides, allocator_of(device), kKeys, dtype);
}

void resize_storage(const c10::Storage& storage, size_t bytes) {
  TORCH_CHECK(storage.resizable(), "Trying to resize storage that is not resizable");
  Allocator* const allocator = allocator_of(storage.device());
  c10::DataPtr fresh = allocator->allocate(bytes);
  allocator->copy_data(fresh.get(), storage.data(), std::min(bytes, storage.nbytes()));
  storage.set_data_ptr(std::move(fresh));  // which also ends any sharing with a lazy clone
  storage.set_nbytes(bytes);
}

}  // namespace torch_vk
