#include "vulkan/adapter/quirks.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

namespace torch_vk::vulkan {
namespace {

constexpr uint32_t kAmd = 0x1002;
constexpr uint32_t kApple = 0x106B;
constexpr uint32_t kIntel = 0x8086;
constexpr uint32_t kNvidia = 0x10DE;

std::string vendor_name(uint32_t vendor) {
  const std::map<uint32_t, std::string> names{
      {kAmd, "AMD"},     {0x1010, "Imagination"}, {kApple, "Apple"},  {kNvidia, "NVIDIA"},
      {0x13B5, "Arm"},   {0x14E4, "Broadcom"},    {0x1AE0, "Google"}, {0x5143, "Qualcomm"},
      {kIntel, "Intel"}, {0x10005, "Mesa"}};
  return names.contains(vendor) ? names.at(vendor) : "vendor " + std::to_string(vendor);
}

// Windows resets a GPU after 2 s, and v3d after 500 ms.
Watchdog watchdog_for(const Capabilities& device, vk::DriverId driver) {
  if (driver == vk::DriverId::eMesaV3Dv) return {.budget = 5e8, .most_speedup = 4, .least_piece = 1};
  if (device.type == DeviceType::kSoftware) return {.budget = 5e8, .least_piece = 1};
  return {.budget = device.type == DeviceType::kDiscrete ? 1e11 : 1e10,
          .least_piece = device.mobile ? 16U : 128U};
}

// ggml found that Intel's are slower than tiles before Xe2, whose narrowest subgroup has 16 lanes, and that
// AMD's own drivers claim them on every GPU.
bool has_useful_matrix_units(const Maker& maker, const Capabilities& device) {
  if (maker.vendor == kIntel) return device.subgroup_sizes.front() == 16;
  const bool amds_own =
      maker.driver == vk::DriverId::eAmdProprietary || maker.driver == vk::DriverId::eAmdOpenSource;
  return !amds_own || maker.has_mixed_dot_products;
}

// Cards for games and workstations. The makers' cards for data centres have other names. Of the few that are
// fast in spite of theirs, such as the Radeon VII, none has the matrix units that the alternative needs.
bool is_slow_in_float64(const Maker& maker, const std::string& name) {
  const auto named = [&](std::initializer_list<std::string_view> families) {
    return std::ranges::any_of(families, [&](std::string_view it) { return name.find(it) != name.npos; });
  };
  if (maker.vendor == kAmd) return named({"Radeon", "RADV NAVI"});
  return maker.vendor == kNvidia && named({"GeForce", "RTX"});
}

void choose_subgroup_sizes(const Maker& maker, Capabilities& device) {
  MatrixUnits& units = device.matrix_units;
  if (!units.pinned) return;
  // Left to itself the driver takes 32 lanes, which leaves each the fewest registers.
  if (maker.vendor == kIntel) units.subgroup_size = 16;
  // With 64 lanes RDNA3 loads each factor from workgroup memory twice as often.
  if (maker.vendor == kAmd && units.subgroup_size == 64 && device.subgroup_sizes.front() == 32)
    units.wide_subgroup_size = std::exchange(units.subgroup_size, 32);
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

void apply_device_quirks(const Maker& maker, Capabilities& capabilities) {
  const vk::DriverId driver = maker.driver;
  capabilities.vendor = vendor_name(maker.vendor);
  capabilities.mobile =
      std::set<std::string>{"Arm", "Broadcom", "Imagination", "Qualcomm"}.contains(capabilities.vendor);
  capabilities.few_registers = maker.vendor == kIntel;
  capabilities.watchdog = watchdog_for(capabilities, driver);
  capabilities.features.cooperative_matrix &= has_useful_matrix_units(maker, capabilities);
  choose_subgroup_sizes(maker, capabilities);
  capabilities.slow_float64 = is_slow_in_float64(maker, capabilities.name);
  // A UHD 620 gave infinities where only some lanes of a subgroup divided, or took a root.
  if (driver == vk::DriverId::eIntelProprietaryWindows) capabilities.divides_doubles = false;
  if (capabilities.type == DeviceType::kSoftware) {
    // They switch between coroutines at each workgroup barrier.
    capabilities.cheap_barriers = false;
    // They run on the host's own cores, so starting early and polling gain nothing.
    capabilities.batching = {8192, 8192, 0.5};
    capabilities.poll_microseconds = 0;
  }

  if (driver == vk::DriverId::eMoltenvk) {
    // SPIRV-Cross turns each of these operations into a call that Metal does not optimise.
    capabilities.cheap_precise = capabilities.cheap_wide_products = false;
    // It also drops a pointer's alignment, and Metal's vectors are aligned to their size.
    capabilities.assumes_aligned_vectors = true;
    capabilities.late_timestamps = true;
    // Its least size is a guess. Apple's GPUs have only their largest, as the self-check confirms.
    if (maker.vendor == kApple) capabilities.subgroup_sizes = {capabilities.subgroup_sizes.back()};
    // Subgroup arithmetic is wrong on AMD GPUs (ggml-org/llama.cpp#15846).
    if (maker.vendor == kAmd) capabilities.features.subgroups = false;
  }
  capabilities.timestamps_wait_for_idle = driver == vk::DriverId::eMesaLlvmpipe;
  // Before Mesa 25.0, lavapipe silently leaves all loops after 65535 iterations in one invocation.
  // Its driver version was then a constant 1.
  if (driver == vk::DriverId::eMesaLlvmpipe &&
      capabilities.driver_version < VK_MAKE_API_VERSION(0, 25, 0, 0)) {
    capabilities.cuts_long_loops = true;
  }
}

}  // namespace torch_vk::vulkan
