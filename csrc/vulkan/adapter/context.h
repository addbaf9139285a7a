// A logical device, and the buffers and pipelines made on it.
#pragma once

#include <vector>

#include "vulkan/adapter/heaps.h"
#include "vulkan/base/shared_handle.h"

namespace torch_vk::vulkan {

class Context {
 public:
  Context(const Adapter& adapter, const Features& features);

  const Adapter& adapter;
  Capabilities capabilities;
  vk::UniqueDevice device;
  vk::UniquePipelineLayout layout;  // push constants alone, shared by all kernels

  // With a size, its subgroups are full and have that size.
  vk::UniquePipeline create_pipeline(std::vector<uint32_t> spirv, uint32_t subgroup_size = 0,
                                     vk::PipelineCreateFlags flags = {}) const;
  // What it keeps in memory for lack of registers. 0 if the driver does not tell.
  uint64_t scratch_bytes(vk::Pipeline pipeline) const;
};

class Buffer {
 public:
  // Throws OutOfMemory. A shared one may take another process's memory.
  Buffer(const Context& context, uint64_t size, Placement placement, const SharedHandle* imported = nullptr);

  // Of a shared one, with a new descriptor.
  SharedHandle exported(const Context& context) const;

  vk::Buffer handle() const { return *buffer_; }
  uint64_t size() const { return size_; }
  uint64_t address() const { return address_; }
  std::byte* mapped() const { return mapped_; }
  bool host_cached() const { return host_cached_; }

 private:
  bool try_heap(const Context& context, const MemoryChoice& choice, uint64_t size, const void* sharing);

  vk::UniqueDeviceMemory memory_;
  vk::UniqueBuffer buffer_;
  uint64_t size_;
  uint32_t memory_type_ = 0;
  uint64_t address_ = 0;
  std::byte* mapped_ = nullptr;
  bool host_cached_ = false;
};

// A place within a buffer.
struct Location {
  const Buffer* buffer;
  uint64_t offset;

  uint64_t address() const { return buffer->address() + offset; }
  std::byte* mapped() const { return buffer->mapped() + offset; }
};

}  // namespace torch_vk::vulkan
