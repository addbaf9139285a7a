#include "launch/kernel_cache.h"

#include <shared_mutex>
#include <unordered_map>

#include "backend/runtime/devices.h"
#include "launch/choices.h"

namespace torch_vk {
namespace {

struct Entry {
  Kernel kernel;
  size_t source_hash;
};

struct KeyHash : std::hash<std::string_view> {
  using is_transparent = void;
};

struct Cache {
  std::shared_mutex mutex;
  std::unordered_map<std::string, Entry, KeyHash, std::equal_to<>> entries;

  const Entry* find(std::string_view key) {
    const std::shared_lock lock(mutex);
    const auto found = entries.find(key);
    return found == entries.end() ? nullptr : &found->second;
  }
};

}  // namespace

const Kernel& find_kernel(c10::Device device, c10::ArrayRef<uint64_t> key, const Signature& signature,
                          c10::function_ref<void()> formula, c10::function_ref<std::string()> name) {
  static auto* const caches = new std::array<Cache, vulkan::Device::kMost>();
  Cache& cache = caches->at(device.index());
  const std::string_view bytes(reinterpret_cast<const char*>(key.data()), key.size() * sizeof(uint64_t));
  const Entry* const known = cache.find(bytes);
  if (known != nullptr && !choices().verify_keys) return known->kernel;

  vulkan::Device& target = vulkan_device(device);
  Code text(signature, target.capabilities());
  formula();
  const std::string source = text.finish();
  const size_t hash = KeyHash()(source);
  if (known != nullptr && known->source_hash == hash) return known->kernel;
  const Entry entry{{target.pipeline(name(), source, text.subgroup_size), text.cost()}, hash};
  TORCH_INTERNAL_ASSERT(
      known == nullptr, signature.name,
      ": the formula depends on something that is not in its key. TORCH_VK_DUMP shows both texts.");
  const std::scoped_lock lock(cache.mutex);
  return cache.entries.emplace(bytes, entry).first->second.kernel;
}

}  // namespace torch_vk
