#include "vulkan/adapter/probe.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "vulkan/adapter/heaps.h"
#include "vulkan/adapter/matrix_units.h"
#include "vulkan/adapter/quirks.h"

namespace torch_vk::vulkan {
namespace {

constexpr auto kFloatAtomics = "VK_EXT_shader_atomic_float";
constexpr auto kCooperativeMatrix = "VK_KHR_cooperative_matrix";
constexpr auto kBfloat16 = "VK_KHR_shader_bfloat16";
constexpr auto kPackedDot = "VK_VALVE_shader_mixed_float_dot_product";
constexpr auto kExternalMemory = "VK_KHR_external_memory_fd";
constexpr auto kStatistics = "VK_KHR_pipeline_executable_properties";
constexpr auto kSubgroupSizes = "VK_EXT_subgroup_size_control";
constexpr auto kPortabilitySubset = "VK_KHR_portability_subset";

// That extension's structure, which older headers lack.
struct PackedDotFeatures {
  uint32_t type = 1000673000;
  void* pNext = nullptr;  // NOLINT(readability-identifier-naming): Vulkan's name
  vk::Bool32 float16_to_float32 = 0;
  std::array<vk::Bool32, 3> other_types = {};
};

// The feature structures that this project reads and enables, linked for one call.
struct FeatureChain {
  vk::PhysicalDeviceFeatures2 core;
  vk::PhysicalDeviceVulkan11Features v11;
  vk::PhysicalDeviceVulkan12Features v12;
  vk::PhysicalDeviceVulkan13Features v13;
  vk::PhysicalDeviceShaderAtomicFloatFeaturesEXT atomics;
  PackedDotFeatures dot;
  vk::PhysicalDevicePipelineExecutablePropertiesFeaturesKHR statistics;
#ifdef VK_KHR_cooperative_matrix
  vk::PhysicalDeviceCooperativeMatrixFeaturesKHR matrix;
#endif
#ifdef VK_KHR_shader_bfloat16
  vk::PhysicalDeviceShaderBfloat16FeaturesKHR bfloat16;
#endif

  FeatureChain(bool with_atomics, bool with_dot, bool with_matrix, [[maybe_unused]] bool with_bfloat16) {
    link(v11);
    link(v12);
    if (with_atomics) link(atomics);
    if (with_dot) link(dot);
    if (with_matrix) link(v13);
#ifdef VK_KHR_cooperative_matrix
    if (with_matrix) link(matrix);
#endif
#ifdef VK_KHR_shader_bfloat16
    if (with_bfloat16) link(bfloat16);
#endif
  }

  bool has_bfloat16_matrices() const {
#ifdef VK_KHR_shader_bfloat16
    return bfloat16.shaderBFloat16Type && bfloat16.shaderBFloat16CooperativeMatrix;
#else
    return false;
#endif
  }

  void link(auto& next) { next.pNext = std::exchange(core.pNext, &next); }
};

DeviceType type_of(vk::PhysicalDeviceType type) {
  switch (type) {
    case vk::PhysicalDeviceType::eDiscreteGpu:
      return DeviceType::kDiscrete;
    case vk::PhysicalDeviceType::eIntegratedGpu:
      return DeviceType::kIntegrated;
    case vk::PhysicalDeviceType::eVirtualGpu:
      return DeviceType::kVirtual;
    case vk::PhysicalDeviceType::eCpu:
      return DeviceType::kSoftware;
    default:
      return DeviceType::kOther;
  }
}

Features offered_features(const FeatureChain& chain) {
  Features features;
  features.float64 = chain.core.features.shaderFloat64;
  features.int64 = chain.core.features.shaderInt64;
  features.float16 = chain.v12.shaderFloat16;
  features.narrow_storage = chain.v11.storageBuffer16BitAccess && chain.v12.storageBuffer8BitAccess;
  features.float_atomics = chain.atomics.shaderBufferFloat32AtomicAdd;
  features.packed_dot = chain.dot.float16_to_float32;
  features.kernel_statistics = chain.statistics.pipelineExecutableInfo;
  features.atomic64 = chain.v12.shaderBufferInt64Atomics;
#ifdef VK_KHR_cooperative_matrix
  features.cooperative_matrix = chain.matrix.cooperativeMatrix && chain.v12.vulkanMemoryModel &&
                                chain.v12.vulkanMemoryModelDeviceScope && chain.v12.shaderInt8 &&
                                chain.v13.computeFullSubgroups && chain.v13.subgroupSizeControl;
#endif
  return features;
}

bool can_share_buffers(const Adapter& adapter) {
  if (!adapter.offers(kExternalMemory)) return false;
  using enum vk::ExternalMemoryFeatureFlagBits;
  const vk::ExternalMemoryFeatureFlags offered =
      adapter.handle.getExternalBufferProperties({.usage = kBufferUsage, .handleType = kSharedByFile})
          .externalMemoryProperties.externalMemoryFeatures;
  return (offered & eExportable) && (offered & eImportable);
}

// A family that can only copy is the GPU's DMA engine. Any other queue still runs beside the first.
void find_copy_queue(const std::vector<vk::QueueFamilyProperties>& families, Adapter& adapter) {
  using enum vk::QueueFlagBits;
  std::vector<std::pair<int, uint32_t>> ranked;
  for (uint32_t family = 0; family < families.size(); ++family) {
    const vk::QueueFlags flags = families[family].queueFlags;
    const bool has_spare = families[family].queueCount > (family == adapter.queue_family ? 1 : 0);
    if (has_spare && (flags & (eTransfer | eCompute)))
      ranked.emplace_back(std::popcount(static_cast<uint32_t>(flags & ~(eTransfer | eSparseBinding))),
                          family);
  }
  adapter.capabilities.features.copy_queue = !ranked.empty();
  if (!ranked.empty()) adapter.copy_family = std::ranges::min(ranked).second;
}

void read_float_modes(const vk::PhysicalDeviceVulkan12Properties& v12, Capabilities& out) {
  // Where widths cannot be set apart, asking for a mode at one width only is invalid.
  const bool subnormals_apart = v12.denormBehaviorIndependence == vk::ShaderFloatControlsIndependence::eAll;
  const auto modes = [](vk::Bool32 special, bool subnormals, vk::Bool32 even) {
    return FloatModes{special != 0, subnormals, even != 0};
  };
  out.modes16 = modes(v12.shaderSignedZeroInfNanPreserveFloat16,
                      subnormals_apart && v12.shaderDenormPreserveFloat16, v12.shaderRoundingModeRTEFloat16);
  out.modes32 = modes(v12.shaderSignedZeroInfNanPreserveFloat32, false, v12.shaderRoundingModeRTEFloat32);
  out.modes64 = modes(v12.shaderSignedZeroInfNanPreserveFloat64,
                      subnormals_apart && v12.shaderDenormPreserveFloat64, v12.shaderRoundingModeRTEFloat64);
}

void read_properties(Adapter& adapter) {
  vk::PhysicalDeviceVulkan13Properties v13;
  vk::PhysicalDeviceSubgroupSizeControlProperties widths;
  vk::PhysicalDeviceVulkan12Properties v12;
  vk::PhysicalDeviceVulkan11Properties v11{.pNext = &v12};
  vk::PhysicalDeviceProperties2 all{.pNext = &v11};
  const bool has_v13 = adapter.handle.getProperties().apiVersion >= VK_API_VERSION_1_3;
  const bool knows_widths = has_v13 || adapter.offers(kSubgroupSizes);
  if (knows_widths) v12.pNext = &widths;
  if (has_v13) widths.pNext = &v13;
  adapter.handle.getProperties2(&all);

  adapter.uuids.assign(v11.deviceUUID.begin(), v11.deviceUUID.end());
  adapter.uuids.append(v11.driverUUID.begin(), v11.driverUUID.end());
  Capabilities& out = adapter.capabilities;
  const vk::PhysicalDeviceLimits& limits = all.properties.limits;
  out.name = all.properties.deviceName.data();
  out.driver = std::string(v12.driverName.data()) + " " + v12.driverInfo.data();
  out.type = type_of(all.properties.deviceType);
  out.api_version = all.properties.apiVersion;
  out.driver_version = all.properties.driverVersion;
  out.max_allocation = std::min(v11.maxMemoryAllocationSize, has_v13 ? v13.maxBufferSize : UINT64_MAX);
  out.max_push_bytes = std::min(limits.maxPushConstantsSize, 256U);
  out.max_shared_bytes = limits.maxComputeSharedMemorySize;
  out.max_workgroup_size = std::min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]);
  out.max_groups = std::min<uint32_t>(limits.maxComputeWorkGroupCount[0], INT32_MAX);
  // Intel's GPUs report 32, and run narrower subgroups as a kernel needs.
  constexpr uint32_t kNarrowestKnown = 4;
  const uint32_t widest = knows_widths ? widths.maxSubgroupSize : v11.subgroupSize;
  const uint32_t narrowest = knows_widths ? widths.minSubgroupSize : std::min(widest, kNarrowestKnown);
  for (uint32_t size = std::max(narrowest, 1U); size <= widest; size *= 2) out.subgroup_sizes.push_back(size);
  constexpr auto kNeeded = vk::SubgroupFeatureFlagBits::eArithmetic | vk::SubgroupFeatureFlagBits::eShuffle;
  out.features.subgroups = (v11.subgroupSupportedOperations & kNeeded) == kNeeded;
  out.features.external_memory = can_share_buffers(adapter);
  read_float_modes(v12, out);
  read_heaps(adapter.handle, out);
  out.matrix_units.pinned =
      static_cast<bool>(v13.requiredSubgroupSizeStages & vk::ShaderStageFlagBits::eCompute);
  const bool mixed_dots = v13.integerDotProduct4x8BitPackedMixedSignednessAccelerated != 0;
  apply_device_quirks({all.properties.vendorID, v12.driverID, mixed_dots}, out);
}

}  // namespace

Adapter probe(vk::PhysicalDevice handle) {
  const auto require = [&](bool offered, const char* what) {
    if (!offered)
      throw std::runtime_error(std::string(handle.getProperties().deviceName.data()) + " lacks " + what);
  };
  require(handle.getProperties().apiVersion >= VK_API_VERSION_1_2, "Vulkan 1.2");
  Adapter adapter{.handle = handle};
  for (const auto& extension : handle.enumerateDeviceExtensionProperties()) {
    adapter.extensions.emplace_back(extension.extensionName.data());
  }
  const bool with_matrix =
      adapter.offers(kCooperativeMatrix) && handle.getProperties().apiVersion >= VK_API_VERSION_1_3;
  FeatureChain chain(adapter.offers(kFloatAtomics), adapter.offers(kPackedDot), with_matrix,
                     adapter.offers(kBfloat16));
  if (adapter.offers(kStatistics)) chain.link(chain.statistics);
  handle.getFeatures2(&chain.core);
  const auto families = handle.getQueueFamilyProperties();
  const auto family = std::ranges::find_if(families, [](const auto& it) {
    return static_cast<bool>(it.queueFlags & vk::QueueFlagBits::eCompute);
  });
  require(chain.v12.bufferDeviceAddress, "buffer device addresses");
  require(chain.v12.timelineSemaphore, "timeline semaphores");
  require(family != families.end(), "a compute queue");
  adapter.queue_family = family - families.begin();
  adapter.capabilities.has_timestamps = family->timestampValidBits > 0;
  adapter.capabilities.features = offered_features(chain);
  find_copy_queue(families, adapter);
  if (adapter.capabilities.features.cooperative_matrix) {
    adapter.capabilities.matrix_units = probe_matrix_units(adapter, chain.has_bfloat16_matrices());
  }
  read_properties(adapter);
  require(adapter.capabilities.max_workgroup_size >= 256, "workgroups of 256 threads");
  return adapter;
}

vk::UniqueDevice create_logical_device(const Adapter& adapter, const Features& features) {
  const bool with_bfloat16 =
      features.cooperative_matrix && adapter.capabilities.matrix_units.bfloat16.rows > 0;
  FeatureChain chain(features.float_atomics, features.packed_dot, features.cooperative_matrix, with_bfloat16);
  chain.core.features.shaderFloat64 = features.float64;
  chain.core.features.shaderInt64 = features.int64;
  chain.v11.storageBuffer16BitAccess = chain.v12.storageBuffer8BitAccess = features.narrow_storage;
  chain.v12.shaderFloat16 = features.float16;
  chain.v12.shaderBufferInt64Atomics = features.atomic64;
  chain.v12.bufferDeviceAddress = chain.v12.timelineSemaphore = true;
  chain.v12.vulkanMemoryModel = chain.v12.vulkanMemoryModelDeviceScope = features.cooperative_matrix;
  chain.v12.shaderInt8 = chain.v13.computeFullSubgroups = chain.v13.subgroupSizeControl =
      features.cooperative_matrix;
  chain.atomics.shaderBufferFloat32Atomics = chain.atomics.shaderBufferFloat32AtomicAdd = true;
  chain.dot.float16_to_float32 = chain.statistics.pipelineExecutableInfo = true;
  if (features.kernel_statistics) chain.link(chain.statistics);
#ifdef VK_KHR_cooperative_matrix
  chain.matrix.cooperativeMatrix = true;
#endif
#ifdef VK_KHR_shader_bfloat16
  chain.bfloat16.shaderBFloat16Type = chain.bfloat16.shaderBFloat16CooperativeMatrix = true;
#endif

  std::vector<const char*> extensions;
  if (features.float_atomics) extensions.push_back(kFloatAtomics);
  if (features.cooperative_matrix) extensions.push_back(kCooperativeMatrix);
  if (features.packed_dot) extensions.push_back(kPackedDot);
  if (features.external_memory) extensions.push_back(kExternalMemory);
  if (features.kernel_statistics) extensions.push_back(kStatistics);
  if (with_bfloat16) extensions.push_back(kBfloat16);
  if (adapter.offers(kPortabilitySubset)) extensions.push_back(kPortabilitySubset);
  constexpr std::array kPriorities{1.0F, 1.0F};
  std::vector<vk::DeviceQueueCreateInfo> queues{
      {.queueFamilyIndex = adapter.queue_family, .queueCount = 1, .pQueuePriorities = kPriorities.data()}};
  if (features.copy_queue && adapter.copy_family == adapter.queue_family) {
    queues[0].queueCount = 2;
  } else if (features.copy_queue) {
    queues.push_back(
        {.queueFamilyIndex = adapter.copy_family, .queueCount = 1, .pQueuePriorities = kPriorities.data()});
  }
  return adapter.handle.createDeviceUnique({.pNext = &chain.core,
                                            .queueCreateInfoCount = static_cast<uint32_t>(queues.size()),
                                            .pQueueCreateInfos = queues.data(),
                                            .enabledExtensionCount = static_cast<uint32_t>(extensions.size()),
                                            .ppEnabledExtensionNames = extensions.data()});
}

}  // namespace torch_vk::vulkan
