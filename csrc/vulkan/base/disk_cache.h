// A disposable store of results that are slow to compute. Any failure is a miss.
// Its entries get executed, so a folder that strangers can write to is not used.
#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

namespace torch_vk::vulkan {

// 32 hexadecimal digits.
std::string digest(std::string_view text);

class DiskCache {
 public:
  explicit DiskCache(std::filesystem::path folder, uint64_t most_bytes = 256 << 20)
      : folder_(std::move(folder)), most_bytes_(most_bytes), untrimmed_(most_bytes) {}

  // A folder of its own, within the one that TORCH_VK_CACHE names or else the user's.
  static const DiskCache& standard();

  std::optional<std::vector<uint32_t>> load(std::string_view key) const;
  void store(std::string_view key, const std::vector<uint32_t>& words) const;

 private:
  void trim() const;

  std::filesystem::path folder_;
  uint64_t most_bytes_;
  mutable std::atomic<uint64_t> untrimmed_;  // bytes stored since the last trim
};

}  // namespace torch_vk::vulkan
