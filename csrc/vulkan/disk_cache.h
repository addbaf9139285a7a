// A disposable store of results that are slow to compute. Any failure is a miss.
#pragma once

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
  explicit DiskCache(std::filesystem::path folder) : folder_(std::move(folder)) {}

  // The one that TORCH_VK_CACHE names, or the user's.
  static const DiskCache& standard();

  std::optional<std::vector<uint32_t>> load(std::string_view key) const;
  void store(std::string_view key, const std::vector<uint32_t>& words) const;

 private:
  std::filesystem::path folder_;
};

}  // namespace torch_vk::vulkan
