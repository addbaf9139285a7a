// A started device, as the layers above see it. All methods may be called from any thread.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "vulkan/base/capabilities.h"
#include "vulkan/base/errors.h"
#include "vulkan/base/interrupts.h"
#include "vulkan/base/shared_handle.h"
#include "vulkan/memory/memory_stats.h"
#include "vulkan/memory/transfer.h"
#include "vulkan/queue/dispatch.h"
#include "vulkan/queue/mark.h"
#include "vulkan/queue/timestamp.h"

namespace torch_vk::vulkan {

class Device {
 public:
  static constexpr int kMost = 16;

  // See set_packaged_driver.
  static void offer_driver(const std::string& library);
  // Zero, not an error, on a machine without Vulkan.
  static int count();
  static bool is_started(int index);
  // Starts the device on first use; it then lives as long as the process.
  static Device& get(int index);

  // Asked now and then during long waits. It must live until it is replaced.
  static void set_interrupts(const Interrupts* interrupts);

  explicit Device(int index);
  ~Device();

  const Capabilities& capabilities() const;

  uint64_t allocate(uint64_t size, PoolId pool = kCommonPool);
  // Returns the size that was asked for, or 0 if no block of this device starts there.
  uint64_t free(uint64_t address);
  void release_cached();
  // See Memory.
  void join_pool(PoolId pool);
  void leave_pool(PoolId pool, std::span<const uint64_t> held);
  bool hold(PoolId pool, uint64_t address);
  MemoryMap memory_map();
  MemoryStats memory_stats();
  void edit_memory_stats(void (*edit)(MemoryStats&));
  void set_memory_budget(uint64_t bytes);

  // See PassedBlocks. The first two need Features::external_memory.
  uint64_t allocate_shared(uint64_t size, const SharedHandle* imported = nullptr);
  SharedHandle export_shared(uint64_t address);
  void forbid_writes(uint64_t address, uint64_t size);

  // The same source gives the same pipeline, which lives as long as the device. A kernel for the matrix
  // units names the size of its subgroups, in its source too.
  const Pipeline* pipeline(const std::string& name, const std::string& source, uint32_t subgroup_size = 0);
  // Of a user's whole shader.
  const Pipeline* plain_pipeline(const std::string& name, const std::string& source);
  uint64_t scratch_bytes(const Pipeline& pipeline) const;
  void launch(const Dispatch& dispatch);
  uint64_t launch_count() const;

  // The ranges must not overlap.
  void copy(uint64_t to, uint64_t from, uint64_t size, Author author = kNoAuthor);
  void upload(uint64_t to, uint64_t size, const ChunkCopy& produce);
  // Waits for all kernels so far.
  void download(uint64_t from, uint64_t size, const ChunkCopy& consume);

  // See PinnedMemory.
  std::byte* allocate_pinned(uint64_t size);
  void free_pinned(const std::byte* start, uint64_t size);
  void release_pinned();
  // Between pinned memory and the device, beside the kernels and without waiting. Nothing is queued if that
  // memory is not this device's, or the block is shared.
  enum class Direction : uint8_t { kUp, kDown };
  std::optional<Mark> copy_pinned(uint64_t address, const std::byte* host, uint64_t size, Direction direction,
                                  Author author);
  // Until the host may make this access.
  void await_pinned(const std::byte* host, uint64_t size, bool writes);

  // A mark that is reached when all work so far has finished. `flush` also submits that work.
  Mark latest();
  Mark flush();
  // Grows with each command for the first queue.
  uint64_t command_count() const;
  bool has_reached(const Mark& mark);
  void wait(const Mark& mark, Interruptible interruptible = Interruptible::kYes);

  // A fault of finished work: the reader's own, or one that has spoilt the range.
  std::optional<Fault> take_fault(Author reader, const Access& range);
  // Waits for all work, and gives a fault that no reader has taken.
  std::optional<Fault> take_unheard_fault();

  // Reads the device's clock once the kernels so far have finished, and that copy too.
  Timestamp timestamp(uint64_t after_copy = 0);
  // Waits for both.
  double nanoseconds_between(const Timestamp& from, const Timestamp& to);

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace torch_vk::vulkan
