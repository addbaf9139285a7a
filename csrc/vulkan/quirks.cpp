#include "vulkan/quirks.h"

#include <map>
#include <set>

namespace torch_vk::vulkan {
namespace {

constexpr uint32_t kAmd = 0x1002;

std::string vendor_name(uint32_t vendor) {
  const std::map<uint32_t, std::string> names{
      {kAmd, "AMD"},     {0x1010, "Imagination"}, {0x106B, "Apple"},  {0x10DE, "NVIDIA"},
      {0x13B5, "Arm"},   {0x14E4, "Broadcom"},    {0x1AE0, "Google"}, {0x5143, "Qualcomm"},
      {0x8086, "Intel"}, {0x10005, "Mesa"}};
  return names.contains(vendor) ? names.at(vendor) : "vendor " + std::to_string(vendor);
}

// About 100 ms on a slow member of each class. The shortest watchdog, v3d's, fires after 500 ms.
double batch_budget(DeviceType type, vk::DriverId driver) {
  if (driver == vk::DriverId::eMesaV3Dv || type == DeviceType::kSoftware) return 5e8;
  return type == DeviceType::kDiscrete ? 1e11 : 1e10;
}

}  // namespace

void apply_instance_quirks(vk::InstanceCreateInfo& info, std::vector<const char*>& extensions) {
  for (const auto& offered : vk::enumerateInstanceExtensionProperties()) {
    const std::string_view name = offered.extensionName.data();
    // Without this the loader hides MoltenVK.
    if (name == VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME) {
      extensions.push_back(VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME);
      info.flags |= vk::InstanceCreateFlagBits::eEnumeratePortabilityKHR;
    }
#ifdef VK_EXT_layer_settings
    // Metal's fast math assumes that there is no NaN or infinity.
    if (name == VK_EXT_LAYER_SETTINGS_EXTENSION_NAME) {
      static const int32_t never = 0;
      static const VkLayerSettingEXT fast_math{"MoltenVK", "MVK_CONFIG_FAST_MATH_ENABLED",
                                               VK_LAYER_SETTING_TYPE_INT32_EXT, 1, &never};
      static const VkLayerSettingsCreateInfoEXT settings{VK_STRUCTURE_TYPE_LAYER_SETTINGS_CREATE_INFO_EXT,
                                                         nullptr, 1, &fast_math};
      extensions.push_back(VK_EXT_LAYER_SETTINGS_EXTENSION_NAME);
      info.pNext = &settings;
    }
#endif
  }
}

void apply_device_quirks(uint32_t vendor, vk::DriverId driver, Capabilities& capabilities) {
  capabilities.vendor = vendor_name(vendor);
  capabilities.batch_budget = batch_budget(capabilities.type, driver);
  capabilities.mobile =
      std::set<std::string>{"Arm", "Broadcom", "Imagination", "Qualcomm"}.contains(capabilities.vendor);
  if (capabilities.type == DeviceType::kSoftware) {
    // They switch between coroutines at each workgroup barrier.
    capabilities.cheap_barriers = false;
    // They run on the host's own cores, so starting early and polling gain nothing.
    capabilities.batching = {8192, 8192, 0.5};
    capabilities.poll_microseconds = 0;
  }

  if (driver == vk::DriverId::eMoltenvk) {
    // SPIRV-Cross turns each `precise` operation into a call that Metal does not optimise.
    capabilities.cheap_precise = false;
    // Subgroup arithmetic is wrong on AMD GPUs (ggml-org/llama.cpp#15846).
    if (vendor == kAmd) capabilities.features.subgroups = false;
  }
  // Before Mesa 25.0, lavapipe silently leaves all loops after 65535 iterations in one invocation.
  // Its driver version was then a constant 1.
  if (driver == vk::DriverId::eMesaLlvmpipe &&
      capabilities.driver_version < VK_MAKE_API_VERSION(0, 25, 0, 0)) {
    capabilities.cuts_long_loops = true;
  }
}

}  // namespace torch_vk::vulkan
