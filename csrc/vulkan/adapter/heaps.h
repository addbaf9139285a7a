// Which of a device's heaps and memory types serve what.
#pragma once

#include <vector>

#include "vulkan/adapter/adapters.h"

namespace torch_vk::vulkan {

enum class Placement : uint8_t {
  kDevice,     // mapped only where memory is unified
  kShared,     // the same for several processes, and never mapped
  kUpload,     // written by the host, and copied once
  kArguments,  // written by the host, and read by every thread of a kernel
  kDownload,   // read by the host, so cached where possible
  kPinned,     // the same, for the program's own tensors
};

constexpr vk::BufferUsageFlags kBufferUsage =
    vk::BufferUsageFlagBits::eStorageBuffer | vk::BufferUsageFlagBits::eShaderDeviceAddress |
    vk::BufferUsageFlagBits::eTransferSrc | vk::BufferUsageFlagBits::eTransferDst;
constexpr auto kSharedByFile = vk::ExternalMemoryHandleTypeFlagBits::eOpaqueFd;

struct MemoryChoice {
  uint32_t type;
  uint32_t heap;
  vk::MemoryPropertyFlags flags;
};

// Sets the total memory, and whether it is unified.
void read_heaps(vk::PhysicalDevice handle, Capabilities& out);

// The best of the `allowed` types in each heap that may serve, in the order in which to try them.
std::vector<MemoryChoice> memory_choices(const Adapter& adapter, const Features& features,
                                         Placement placement, uint32_t allowed = ~0U);

// What this process may still take from a heap. Other programs change it.
uint64_t room_in_heap(const Adapter& adapter, uint32_t heap);

}  // namespace torch_vk::vulkan
