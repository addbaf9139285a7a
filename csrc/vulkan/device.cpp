#include "vulkan/device.h"

#include <unordered_map>

#include "vulkan/base/counters.h"
#include "vulkan/base/disk_cache.h"
#include "vulkan/base/platform.h"
#include "vulkan/base/settings.h"
#include "vulkan/memory/memory.h"
#include "vulkan/memory/passed_blocks.h"
#include "vulkan/memory/pinned_memory.h"
#include "vulkan/memory/staging.h"
#include "vulkan/self_check.h"
#include "vulkan/shader/compiler.h"
#include "vulkan/shader/shader_library.h"

namespace torch_vk::vulkan {
namespace {

// Below this, staging is cheaper than finding out whether the device still uses the range.
constexpr uint64_t kLeastDirectUpload = 64 << 10;

std::array<std::atomic<Device*>, Device::kMost> started;

const Adapter& adapter_at(int index) {
  if (Device::count() == 0) {
    throw std::runtime_error(
        "vk: no Vulkan device was found (" + adapters().why_none +
        "). Install the Vulkan loader and your GPU's driver: libvulkan1 and mesa-vulkan-drivers, or NVIDIA's "
        "driver, on Linux; vulkan-loader and molten-vk on macOS; the vendor's driver on Windows.");
  }
  if (index < 0 || index >= Device::count()) {
    throw std::out_of_range("vk: invalid device index " + std::to_string(index) + "; the device count is " +
                            std::to_string(Device::count()));
  }
  return adapters().usable[index];
}

}  // namespace

struct Device::Parts {
  explicit Parts(const Adapter& adapter) : context(adapter, without_disabled(adapter.capabilities.features)) {
    context.capabilities.native = check_arithmetic(context, queue);
    launches_at_start = queue.launch_count();
  }

  const Pipeline* pipeline(const std::string& name, const std::string& source,
                           const std::function<vk::UniquePipeline()>& create) {
    std::unique_lock finding(pipelines_mutex);
    auto& [mutex, found] = pipelines[digest(source)];
    finding.unlock();
    const std::scoped_lock compiling(mutex);
    if (!found.handle) {
      const auto start = std::chrono::steady_clock::now();
      found.name = name;
      found.handle = create();
      counters.compilations.add_since(start);
    }
    return &found;
  }

  Context context;
  Queue queue{context};
  Memory memory{context, queue};
  Staging staging{context, queue};
  PinnedMemory pinned{context, queue};
  std::atomic<bool> has_copied_pinned = false;
  PassedBlocks passed{queue};
  std::mutex pipelines_mutex;
  // By the digest of the source. Each has a lock of its own, so that threads compile side by side.
  std::unordered_map<std::string, std::pair<std::mutex, Pipeline>> pipelines;
  uint64_t launches_at_start = 0;
};

void Device::offer_driver(const std::string& library) { set_packaged_driver(library); }

int Device::count() { return std::min(static_cast<int>(adapters().usable.size()), kMost); }

bool Device::is_started(int index) { return index >= 0 && index < kMost && started[index] != nullptr; }

Device& Device::get(int index) {
  refuse_forked_child();
  if (!is_started(index)) {
    static std::mutex mutex;
    const std::scoped_lock lock(mutex);
    if (!is_started(index)) {
      auto* const device = new Device(index);
      started[index] = device;
    }
  }
  return *started[index];
}

void Device::set_interrupts(const Interrupts* interrupts) { Timeline::interrupts = interrupts; }

Device::Device(int index) : parts_(std::make_unique<Parts>(adapter_at(index))) {}

// Pending work uses memory and pipelines, which go before the queue does.
Device::~Device() { VULKAN_HPP_DEFAULT_DISPATCHER.vkDeviceWaitIdle(*parts_->context.device); }

const Capabilities& Device::capabilities() const { return parts_->context.capabilities; }

uint64_t Device::allocate(uint64_t size, PoolId pool) {
  const uint64_t address = parts_->memory.allocate(size, pool);
  parts_->queue.note_allocation({address, address + size, true});
  return address;
}

uint64_t Device::free(uint64_t address) {
  parts_->passed.forget(address);
  return parts_->memory.free(address);
}

uint64_t Device::allocate_shared(uint64_t size, const SharedHandle* imported) {
  const bool fits = imported == nullptr || imported->origin == parts_->context.adapter.uuids;
  if (!capabilities().features.external_memory || !fits) {
    throw std::runtime_error("vk: " + capabilities().name +
                             " cannot use this shared tensor. Both processes need the same GPU, driver and "
                             "TORCH_VK_DISABLE; otherwise pass it through the CPU.");
  }
  const uint64_t address = parts_->memory.allocate_shared(size, imported);
  parts_->queue.note_allocation({address, address + size, true});
  parts_->passed.add_shared(*parts_->memory.locate(address, size).buffer);
  return address;
}

SharedHandle Device::export_shared(uint64_t address) {
  return parts_->memory.locate(address, 1).buffer->exported(parts_->context);
}

void Device::forbid_writes(uint64_t address, uint64_t size) { parts_->passed.add_copied(address, size); }

void Device::release_cached() {
  wait(flush());  // here, Ctrl-C can end it
  parts_->memory.release_cached();
  parts_->staging.release_cached();
}

void Device::join_pool(PoolId pool) { parts_->memory.join_pool(pool); }

void Device::leave_pool(PoolId pool, std::span<const uint64_t> held) {
  parts_->memory.leave_pool(pool, held);
}

bool Device::hold(PoolId pool, uint64_t address) { return parts_->memory.hold(pool, address); }

MemoryMap Device::memory_map() { return parts_->memory.map(); }

MemoryStats Device::memory_stats() { return parts_->memory.stats(); }

void Device::edit_memory_stats(void (*edit)(MemoryStats&)) { parts_->memory.edit_stats(edit); }

void Device::set_memory_budget(uint64_t bytes) { parts_->memory.set_budget(bytes); }

const Pipeline* Device::pipeline(const std::string& name, const std::string& source, uint32_t subgroup_size) {
  return parts_->pipeline(name, source, [&] {
    return parts_->context.create_pipeline(compile_glsl(name, assemble_shader(capabilities(), source)),
                                           subgroup_size);
  });
}

const Pipeline* Device::plain_pipeline(const std::string& name, const std::string& source) {
  return parts_->pipeline(name, source, [&] {
    return parts_->context.create_pipeline(compile_glsl(name, source), 0,
                                           vk::PipelineCreateFlagBits::eDispatchBase);
  });
}

uint64_t Device::scratch_bytes(const Pipeline& pipeline) const {
  return parts_->context.scratch_bytes(*pipeline.handle);
}

void Device::launch(const Dispatch& dispatch) {
  parts_->passed.around(dispatch.accesses, [&] { parts_->queue.launch(dispatch); });
}

uint64_t Device::launch_count() const { return parts_->queue.launch_count() - parts_->launches_at_start; }

void Device::copy(uint64_t to, uint64_t from, uint64_t size, Author author) {
  parts_->passed.around(std::array{Access{to, to + size, true}, Access{from, from + size, false}}, [&] {
    parts_->queue.copy(parts_->memory.locate(to, size), parts_->memory.locate(from, size), size, author);
  });
}

void Device::upload(uint64_t to, uint64_t size, const ChunkCopy& produce) {
  const Location place = parts_->memory.locate(to, size);
  const Access written{to, to + size, true};
  parts_->passed.around({&written, 1}, [&] {
    if (place.buffer->mapped() != nullptr && size >= kLeastDirectUpload &&
        !parts_->queue.blocks_host(written)) {
      produce(place.mapped(), 0, size);
      parts_->queue.note_host_write(written);
    } else {
      parts_->staging.upload(place, size, produce);
    }
  });
}

void Device::download(uint64_t from, uint64_t size, const ChunkCopy& consume) {
  const Location place = parts_->memory.locate(from, size);
  if (place.buffer->host_cached()) {
    const Mark all = flush();
    wait({all.batch, all.copy > 0 ? parts_->queue.last_conflict({from, from + size, false}).copy : 0});
    consume(place.mapped(), 0, size);
  } else {
    parts_->passed.around(std::array{Access{from, from + size, false}},
                          [&] { parts_->staging.download(place, size, consume); });
  }
}

std::byte* Device::allocate_pinned(uint64_t size) { return parts_->pinned.allocate(size); }

void Device::free_pinned(const std::byte* start, uint64_t size) { parts_->pinned.free(start, size); }

void Device::release_pinned() {
  wait(flush());
  parts_->pinned.release_cached();
}

std::optional<Mark> Device::copy_pinned(uint64_t address, const std::byte* host, uint64_t size,
                                        Direction direction, Author author) {
  const bool up = direction == Direction::kUp;
  const std::optional<Location> pinned = parts_->pinned.locate(host, size);
  if (!pinned || parts_->passed.is_shared({address, address + size, up})) return {};
  parts_->has_copied_pinned = true;
  const Location place = parts_->memory.locate(address, size);
  return parts_->queue.copy_beside(up ? place : *pinned, up ? *pinned : place, size, author);
}

void Device::await_pinned(const std::byte* host, uint64_t size, bool writes) {
  if (!parts_->has_copied_pinned) return;
  if (const std::optional<Location> pinned = parts_->pinned.locate(host, size))
    wait(parts_->queue.last_conflict({pinned->address(), pinned->address() + size, writes}));
}

Mark Device::latest() { return parts_->queue.latest(); }

Mark Device::flush() { return {parts_->queue.flush(), latest().copy}; }

uint64_t Device::command_count() const { return parts_->queue.command_count(); }

bool Device::has_reached(const Mark& mark) { return parts_->queue.has_reached(mark); }

void Device::wait(const Mark& mark, Interruptible interruptible) { parts_->queue.wait(mark, interruptible); }

std::optional<Fault> Device::take_fault(Author reader, const Access& range) {
  return parts_->queue.take_fault(reader, range);
}

std::optional<Fault> Device::take_unheard_fault() { return parts_->queue.take_unheard_fault(); }

Timestamp Device::timestamp(uint64_t after_copy) { return parts_->queue.timestamp(after_copy); }

double Device::nanoseconds_between(const Timestamp& from, const Timestamp& to) {
  return parts_->queue.nanoseconds_between(from, to);
}

}  // namespace torch_vk::vulkan
