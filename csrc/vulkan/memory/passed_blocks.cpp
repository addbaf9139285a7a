#include "vulkan/memory/passed_blocks.h"

namespace torch_vk::vulkan {

void PassedBlocks::add(uint64_t address, uint64_t size, vk::Buffer shared) {
  const std::scoped_lock lock(mutex_);
  by_end_.emplace(address + size, Block{address, shared});
  any_ = true;
}

void PassedBlocks::forget(uint64_t address) {
  if (!any_) return;
  const std::scoped_lock lock(mutex_);
  const auto found = by_end_.upper_bound(address);
  if (found != by_end_.end() && found->second.begin == address) by_end_.erase(found);
  any_ = !by_end_.empty();
}

std::vector<vk::Buffer> PassedBlocks::shared_among(std::span<const Access> accesses) {
  const std::scoped_lock lock(mutex_);
  std::vector<vk::Buffer> shared;
  for (const Access& access : accesses) {
    const auto found = by_end_.upper_bound(access.begin);
    if (found == by_end_.end() || found->second.begin > access.begin) continue;
    const vk::Buffer buffer = found->second.shared;
    if (!buffer && access.writes) {
      throw std::runtime_error(
          "vk: cannot write to a tensor that was passed between processes. This driver cannot share device "
          "memory, so the other process holds a copy and would never see the change. Pass a clone(), or "
          "clone() what you have received.");
    }
    if (buffer && std::ranges::count(shared, buffer) == 0) shared.push_back(buffer);
  }
  return shared;
}

}  // namespace torch_vk::vulkan
