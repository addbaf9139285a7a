#include "vulkan/base/fault_messages.h"

#include <mutex>
#include <unordered_map>

#include "vulkan/base/disk_cache.h"

namespace torch_vk::vulkan {
namespace {

std::mutex fault_messages_mutex;
std::unordered_map<uint32_t, std::string> fault_messages;

}  // namespace

uint32_t register_fault_message(const std::string& message) {
  constexpr size_t kHexDigits = 8;
  const std::string hash = digest(message);
  const uint32_t id = std::stoul(hash.substr(hash.size() - kHexDigits), nullptr, 16);
  const std::scoped_lock lock(fault_messages_mutex);
  fault_messages.emplace(id, message);
  return id;
}

std::string fault_message(uint32_t id) {
  const std::scoped_lock lock(fault_messages_mutex);
  return fault_messages[id];
}

}  // namespace torch_vk::vulkan
