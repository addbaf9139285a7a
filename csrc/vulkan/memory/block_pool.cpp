#include "vulkan/memory/block_pool.h"

#include <algorithm>

namespace torch_vk::vulkan {

void BlockPool::add_segment(uint64_t address, uint64_t size) {
  add_taken_segment(address, size);
  insert(address, size);
}

void BlockPool::add_taken_segment(uint64_t address, uint64_t size) {
  segments_.emplace(address, size);
  reserved_ += size;
}

std::optional<uint64_t> BlockPool::take(uint64_t size) {
  const auto fit = free_by_size_.lower_bound({size, 0});
  if (fit == free_by_size_.end()) return std::nullopt;
  const auto [found, address] = *fit;
  erase(address, found);
  if (found > size) insert(address + size, found - size);
  return address;
}

void BlockPool::give_back(uint64_t address, uint64_t size) {
  // Two segments may happen to be adjacent, but a block must lie within one buffer.
  if (const auto next = free_.find(address + size); next != free_.end() && !segments_.contains(next->first)) {
    size += next->second;
    erase(next->first, next->second);
  }
  if (const auto above = free_.lower_bound(address); above != free_.begin() && !segments_.contains(address)) {
    const auto [before, length] = *std::prev(above);
    if (before + length == address) {
      erase(before, length);
      address = before;
      size += length;
    }
  }
  insert(address, size);
}

bool BlockPool::has_free_segment() const {
  return std::ranges::any_of(segments_,
                             [&](const auto& it) { return free_by_size_.contains({it.second, it.first}); });
}

bool BlockPool::contains(uint64_t address) const {
  const auto above = segments_.upper_bound(address);
  return above != segments_.begin() && address < std::prev(above)->first + std::prev(above)->second;
}

std::vector<uint64_t> BlockPool::drop_free_segments() {
  std::vector<uint64_t> dropped;
  for (const auto& [address, size] : segments_) {
    if (!free_by_size_.contains({size, address})) continue;
    erase(address, size);
    reserved_ -= size;
    dropped.push_back(address);
  }
  for (const uint64_t address : dropped) segments_.erase(address);
  return dropped;
}

void BlockPool::insert(uint64_t address, uint64_t size) {
  free_.emplace(address, size);
  free_by_size_.emplace(size, address);
}

void BlockPool::erase(uint64_t address, uint64_t size) {
  free_.erase(address);
  free_by_size_.erase({size, address});
}

}  // namespace torch_vk::vulkan
