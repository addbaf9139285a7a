#include "vulkan/adapter/adapters.h"

#include <algorithm>
#include <list>
#include <tuple>

#include "vulkan/adapter/probe.h"
#include "vulkan/adapter/quirks.h"
#include "vulkan/base/platform.h"

VULKAN_HPP_DEFAULT_DISPATCH_LOADER_DYNAMIC_STORAGE

namespace torch_vk::vulkan {
namespace {

#if VK_HEADER_VERSION >= 301
using Loader = vk::detail::DynamicLoader;
#else
using Loader = vk::DynamicLoader;
#endif

std::string& packaged_driver() {
  static std::string path;
  return path;
}

// Through the system's loader, or else straight from a driver's library.
vk::Instance create_instance(const std::string& driver) {
  // Never closed: drivers run threads until the process ends.
  static auto* const libraries = new std::list<Loader>();
  const Loader& library = libraries->emplace_back(driver);
  const auto entry = library.getProcAddress<PFN_vkGetInstanceProcAddr>(
      driver.empty() ? "vkGetInstanceProcAddr" : "vk_icdGetInstanceProcAddr");
  if (entry == nullptr) throw std::runtime_error(driver + " is no Vulkan driver");
  // Without a loader's interface of at least this version, a driver may refuse all Vulkan after 1.0.
  uint32_t interface_version = 5;
  if (const auto negotiate =
          library.getProcAddress<VkResult (*)(uint32_t*)>("vk_icdNegotiateLoaderICDInterfaceVersion"))
    negotiate(&interface_version);
  VULKAN_HPP_DEFAULT_DISPATCHER = {};
  VULKAN_HPP_DEFAULT_DISPATCHER.init(entry);

  const vk::ApplicationInfo application{.pEngineName = "torch-vk", .apiVersion = VK_API_VERSION_1_3};
  vk::InstanceCreateInfo info{.pApplicationInfo = &application};
  std::vector<const char*> extensions;
  apply_instance_quirks(info, extensions);
  info.enabledExtensionCount = extensions.size();
  info.ppEnabledExtensionNames = extensions.data();
  const vk::Instance instance = vk::createInstance(info);
  VULKAN_HPP_DEFAULT_DISPATCHER.init(instance);
  return instance;
}

Adapters discover() {
  watch_for_fork();
  Adapters found;
  const auto attempt = [&](const auto& step) {
    try {
      step();
    } catch (const std::runtime_error& error) {
      found.why_none.append(found.why_none.empty() ? "" : "; ").append(error.what());
    }
  };
  const auto search = [&](const std::string& driver) {
    attempt([&] {
      for (const vk::PhysicalDevice handle : create_instance(driver).enumeratePhysicalDevices())
        attempt([&] { found.usable.push_back(probe(handle)); });
    });
  };
  search("");
  if (found.usable.empty() && !packaged_driver().empty()) search(packaged_driver());
  if (found.why_none.empty()) found.why_none = "the drivers list no device";
  rank_adapters(found.usable);
  return found;
}

}  // namespace

bool Adapter::offers(std::string_view extension) const {
  return std::ranges::find(extensions, extension) != extensions.end();
}

void set_packaged_driver(const std::string& library) { packaged_driver() = library; }

const Adapters& adapters() {
  static const Adapters* const found = new Adapters(discover());
  return *found;
}

void rank_adapters(std::vector<Adapter>& found) {
  std::ranges::stable_sort(found, {}, [](const Adapter& adapter) {
    const Capabilities& it = adapter.capabilities;
    return std::tuple(it.type, ~it.api_version, ~it.driver_version);
  });
  const auto is_software = [](const Adapter& it) { return it.capabilities.type == DeviceType::kSoftware; };
  if (!std::ranges::all_of(found, is_software)) std::erase_if(found, is_software);
}

}  // namespace torch_vk::vulkan
