#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

namespace torch_vk::vulkan {

// Fills or drains `mapped`, which stands for `size` bytes at `offset` within a transfer.
// Offsets are multiples of 16, so a chunk holds whole elements.
using ChunkCopy = std::function<void(std::byte* mapped, uint64_t offset, uint64_t size)>;

}  // namespace torch_vk::vulkan
