// The bookkeeping of the caching allocator: best fit within a few large segments.
// A freed block can be handed out again at once, because commands that conflict run in order.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <vector>

namespace torch_vk::vulkan {

class BlockPool {
 public:
  void add_segment(uint64_t address, uint64_t size);
  // One that is in use as a single block.
  void add_taken_segment(uint64_t address, uint64_t size);

  std::optional<uint64_t> take(uint64_t size);

  void give_back(uint64_t address, uint64_t size);

  bool has_free_segment() const;
  bool contains(uint64_t address) const;

  // Forgets the segments that are wholly free, and returns their addresses.
  std::vector<uint64_t> drop_free_segments();

  uint64_t reserved() const { return reserved_; }

 private:
  void insert(uint64_t address, uint64_t size);
  void erase(uint64_t address, uint64_t size);

  std::map<uint64_t, uint64_t> segments_;  // address to size
  std::map<uint64_t, uint64_t> free_;      // address to size
  std::set<std::pair<uint64_t, uint64_t>> free_by_size_;
  uint64_t reserved_ = 0;
};

}  // namespace torch_vk::vulkan
