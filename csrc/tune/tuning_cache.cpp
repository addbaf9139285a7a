#include "tune/tuning_cache.h"

#include <map>
#include <mutex>

#include "vulkan/base/build.h"
#include "vulkan/base/disk_cache.h"
#include "vulkan/shader/shader_library.h"

namespace torch_vk::tune {
namespace {

using Entry = std::tuple<c10::DeviceIndex, std::string_view, decltype(TuningKey::traits)>;

std::mutex findings_mutex;

std::map<Entry, uint32_t>& findings() {
  static auto* const all = new std::map<Entry, uint32_t>();
  return *all;
}

Entry entry_of(const Launch& launch, const TuningKey& key) {
  return {launch.device().index(), key.name, key.traits};
}

// A finding holds only for the build that made it: another may have other kernels, or list them in another
// order. An empty kernel's text names the features that are in use.
std::string key_on_disk(const Launch& launch, const TuningKey& key) {
  const vulkan::Capabilities& device = launch.capabilities();
  return c10::str(vulkan::build_digest(), '\n', device.name, '\n', device.driver, ' ', device.driver_version,
                  '\n', vulkan::assemble_shader(device, ""), static_cast<int>(device.stand_in), key.name,
                  c10::IntArrayRef(key.traits));
}

}  // namespace

std::optional<uint32_t> recall(const Launch& launch, const TuningKey& key) {
  {
    const std::scoped_lock lock(findings_mutex);
    if (const auto found = findings().find(entry_of(launch, key)); found != findings().end())
      return found->second;
  }
  const auto saved = vulkan::DiskCache::standard().load(key_on_disk(launch, key));
  if (!saved) return std::nullopt;
  remember(launch, key, saved->front());
  return saved->front();
}

void remember(const Launch& launch, const TuningKey& key, uint32_t finding) {
  const std::scoped_lock lock(findings_mutex);
  findings()[entry_of(launch, key)] = finding;
}

void save(const Launch& launch, const TuningKey& key, uint32_t finding) {
  remember(launch, key, finding);
  vulkan::DiskCache::standard().store(key_on_disk(launch, key), {finding});
}

}  // namespace torch_vk::tune
