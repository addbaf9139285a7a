#include "vulkan/context.h"

#include <bit>

#include "vulkan/errors.h"
#include "vulkan/float_modes.h"
#include "vulkan/matrix_units.h"
#include "vulkan/probe.h"

namespace torch_vk::vulkan {
namespace {

struct MemoryChoice {
  uint32_t index;
  vk::MemoryPropertyFlags flags;
};

MemoryChoice choose_memory(const Context& context, uint32_t allowed, Placement placement) {
  using enum vk::MemoryPropertyFlagBits;
  constexpr auto kMapped = eHostVisible | eHostCoherent;
  vk::MemoryPropertyFlags required = kMapped;
  vk::MemoryPropertyFlags wanted = placement == Placement::kUpload ? kMapped : kMapped | eHostCached;
  if (placement == Placement::kDevice) {
    // On a discrete GPU, mapped device memory is scarce and slow to read.
    const bool unified = context.capabilities.features.unified_memory;
    required = unified ? kMapped | eDeviceLocal : eDeviceLocal;
    wanted = unified ? required | eHostCached : required;
  }

  const auto memory = context.adapter.handle.getMemoryProperties();
  std::optional<MemoryChoice> best;
  std::pair<int, uint64_t> best_score;
  for (uint32_t index = 0; index < memory.memoryTypeCount; ++index) {
    const vk::MemoryType& type = memory.memoryTypes[index];
    if ((allowed >> index & 1U) == 0 || (type.propertyFlags & required) != required) continue;
    const std::pair score{-std::popcount(static_cast<uint32_t>(type.propertyFlags ^ wanted)),
                          memory.memoryHeaps[type.heapIndex].size};
    if (!best || score > best_score) {
      best = {index, type.propertyFlags};
      best_score = score;
    }
  }
  if (!best) throw std::runtime_error("vk: the driver offers no suitable memory type");
  return *best;
}

}  // namespace

Context::Context(const Adapter& adapter, const Features& features)
    : adapter(adapter), capabilities(adapter.capabilities), device(create_logical_device(adapter, features)) {
  capabilities.features = features;
  const vk::PushConstantRange range{vk::ShaderStageFlagBits::eCompute, 0, capabilities.max_push_bytes};
  layout = device->createPipelineLayoutUnique({.pushConstantRangeCount = 1, .pPushConstantRanges = &range});
}

vk::UniquePipeline Context::create_pipeline(std::vector<uint32_t> spirv) const {
  add_float_modes(spirv, capabilities);
  const auto shader = device->createShaderModuleUnique({.codeSize = spirv.size() * 4, .pCode = spirv.data()});
  vk::ComputePipelineCreateInfo info{
      .stage = {.stage = vk::ShaderStageFlagBits::eCompute, .module = *shader, .pName = "main"},
      .layout = *layout};
  if (uses_matrix_units(spirv))
    info.stage.flags = vk::PipelineShaderStageCreateFlagBits::eRequireFullSubgroups;
  return std::move(device->createComputePipelineUnique(nullptr, info).value);
}

Buffer::Buffer(const Context& context, uint64_t size, Placement placement) try : size_(size) {
  using enum vk::BufferUsageFlagBits;
  const vk::Device device = *context.device;
  buffer_ = device.createBufferUnique(
      {.size = size, .usage = eStorageBuffer | eShaderDeviceAddress | eTransferSrc | eTransferDst});
  const vk::MemoryRequirements needs = device.getBufferMemoryRequirements(*buffer_);
  const MemoryChoice choice = choose_memory(context, needs.memoryTypeBits, placement);
  const vk::MemoryAllocateFlagsInfo flags{.flags = vk::MemoryAllocateFlagBits::eDeviceAddress};
  memory_ = device.allocateMemoryUnique(
      {.pNext = &flags, .allocationSize = needs.size, .memoryTypeIndex = choice.index});
  device.bindBufferMemory(*buffer_, *memory_, 0);
  address_ = device.getBufferAddress({.buffer = *buffer_});
  if (placement != Placement::kDevice || context.capabilities.features.unified_memory) {
    mapped_ = static_cast<std::byte*>(device.mapMemory(*memory_, 0, VK_WHOLE_SIZE));
    host_cached_ = static_cast<bool>(choice.flags & vk::MemoryPropertyFlagBits::eHostCached);
  }
} catch (const vk::OutOfDeviceMemoryError& error) {
  throw OutOfMemory(error.what());
} catch (const vk::OutOfHostMemoryError& error) {
  throw OutOfMemory(error.what());
}

}  // namespace torch_vk::vulkan
