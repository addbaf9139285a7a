#include "vulkan/adapter/context.h"

#include <algorithm>
#include <cstring>

#include "vulkan/adapter/float_modes.h"
#include "vulkan/adapter/probe.h"
#include "vulkan/adapter/stand_ins.h"
#include "vulkan/base/disk_cache.h"
#include "vulkan/base/errors.h"

namespace torch_vk::vulkan {
namespace {

// A driver's cache of one pipeline, as its length in bytes and then its data. Each kernel has its own, so
// that processes share them without merging.
class SavedPipeline {
 public:
  SavedPipeline(const Context& context, const std::vector<uint32_t>& spirv) : device_(*context.device) {
    const vk::PhysicalDeviceProperties properties = context.adapter.handle.getProperties();
    key_ = context.capabilities.name + context.capabilities.driver + std::to_string(properties.driverVersion);
    key_.append(properties.pipelineCacheUUID.begin(), properties.pipelineCacheUUID.end());
    key_.append(reinterpret_cast<const char*>(spirv.data()), spirv.size() * 4);
    const std::vector<uint32_t> words = DiskCache::standard().load(key_).value_or(std::vector<uint32_t>{0});
    known_ = words.front() > 0;
    cache_ = device_.createPipelineCacheUnique(
        {.initialDataSize = words.front(), .pInitialData = words.data() + 1});
  }

  vk::PipelineCache handle() const { return *cache_; }

  void save() const {
    if (known_) return;
    const std::vector<uint8_t> data = device_.getPipelineCacheData(*cache_);
    if (data.size() <= sizeof(VkPipelineCacheHeaderVersionOne)) return;
    std::vector<uint32_t> words(1 + (data.size() + 3) / 4, data.size());
    std::memcpy(&words[1], data.data(), data.size());
    DiskCache::standard().store(key_, words);
  }

 private:
  vk::Device device_;
  std::string key_;
  bool known_;
  vk::UniquePipelineCache cache_;
};

}  // namespace

Context::Context(const Adapter& adapter, const Features& features)
    : adapter(adapter), capabilities(adapter.capabilities), device(create_logical_device(adapter, features)) {
  capabilities.features = features;
  apply_stand_in(capabilities);
  const vk::PushConstantRange range{vk::ShaderStageFlagBits::eCompute, 0, capabilities.max_push_bytes};
  layout = device->createPipelineLayoutUnique({.pushConstantRangeCount = 1, .pPushConstantRanges = &range});
}

vk::UniquePipeline Context::create_pipeline(std::vector<uint32_t> spirv, uint32_t subgroup_size,
                                            vk::PipelineCreateFlags flags) const {
  add_float_modes(spirv, capabilities);
  const auto shader = device->createShaderModuleUnique({.codeSize = spirv.size() * 4, .pCode = spirv.data()});
  vk::ComputePipelineCreateInfo info{
      .flags = flags,
      .stage = {.stage = vk::ShaderStageFlagBits::eCompute, .module = *shader, .pName = "main"},
      .layout = *layout};
  vk::PipelineShaderStageRequiredSubgroupSizeCreateInfo lanes;
  lanes.requiredSubgroupSize = subgroup_size;
  if (subgroup_size > 0) {
    info.stage.flags = vk::PipelineShaderStageCreateFlagBits::eRequireFullSubgroups;
    if (capabilities.matrix_units.pinned) info.stage.pNext = &lanes;
  }
  if (capabilities.features.kernel_statistics)
    info.flags |= vk::PipelineCreateFlagBits::eCaptureStatisticsKHR;
  const SavedPipeline saved(*this, spirv);
  vk::UniquePipeline pipeline = std::move(device->createComputePipelineUnique(saved.handle(), info).value);
  saved.save();
  return pipeline;
}

uint64_t Context::scratch_bytes(vk::Pipeline pipeline) const {
  if (!capabilities.features.kernel_statistics ||
      device->getPipelineExecutablePropertiesKHR({.pipeline = pipeline}).empty()) {
    return 0;
  }
  // Each driver has names of its own. Those of Mesa's for AMD, Apple and Intel begin alike.
  for (const auto& it : device->getPipelineExecutableStatisticsKHR({.pipeline = pipeline})) {
    if (std::string_view(it.name.data()).starts_with("Scratch") &&
        it.format == vk::PipelineExecutableStatisticFormatKHR::eUint64) {
      return it.value.u64;
    }
  }
  return 0;
}

Buffer::Buffer(const Context& context, uint64_t size, Placement placement, const SharedHandle* imported) try
    : size_(size) {
  const vk::Device device = *context.device;
  const bool shared = placement == Placement::kShared;
  const vk::ExternalMemoryBufferCreateInfo external{.handleTypes = kSharedByFile};
  vk::BufferCreateInfo info{.pNext = shared ? &external : nullptr, .size = size, .usage = kBufferUsage};
  const std::array families{context.adapter.queue_family, context.adapter.copy_family};
  if (context.capabilities.features.copy_queue && families[0] != families[1] &&
      (placement == Placement::kDevice || placement == Placement::kPinned)) {
    info.sharingMode = vk::SharingMode::eConcurrent;
    info.queueFamilyIndexCount = families.size();
    info.pQueueFamilyIndices = families.data();
  }
  buffer_ = device.createBufferUnique(info);
  const vk::MemoryRequirements needs = device.getBufferMemoryRequirements(*buffer_);
  const std::vector<MemoryChoice> choices =
      memory_choices(context.adapter, context.capabilities.features, placement,
                     imported != nullptr ? 1U << imported->memory_type : needs.memoryTypeBits);
  const vk::ExportMemoryAllocateInfo exporting{.handleTypes = kSharedByFile};
  const vk::ImportMemoryFdInfoKHR importing{
      .pNext = &exporting, .handleType = kSharedByFile, .fd = imported != nullptr ? imported->file : -1};
  const vk::MemoryDedicatedAllocateInfo sharing{
      .pNext = imported != nullptr ? static_cast<const void*>(&importing) : &exporting, .buffer = *buffer_};
  // Beyond its budget a heap may fail, or page. The queue's few buffers are needed even so.
  const bool takes_room =
      placement == Placement::kDevice || placement == Placement::kPinned || (shared && imported == nullptr);
  const auto choice = std::ranges::find_if(choices, [&](const MemoryChoice& it) {
    return (!takes_room || needs.size <= room_in_heap(context.adapter, it.heap)) &&
           try_heap(context, it, needs.size, shared ? &sharing : nullptr);
  });
  if (choice == choices.end()) throw OutOfMemory("vk: the driver has no more memory");
  device.bindBufferMemory(*buffer_, *memory_, 0);
  address_ = device.getBufferAddress({.buffer = *buffer_});
  if (placement == Placement::kDevice ? context.capabilities.features.unified_memory : !shared) {
    mapped_ = static_cast<std::byte*>(device.mapMemory(*memory_, 0, VK_WHOLE_SIZE));
    host_cached_ = static_cast<bool>(choice->flags & vk::MemoryPropertyFlagBits::eHostCached);
  }
} catch (const vk::OutOfDeviceMemoryError& error) {
  throw OutOfMemory(error.what());
} catch (const vk::OutOfHostMemoryError& error) {
  throw OutOfMemory(error.what());
}

SharedHandle Buffer::exported(const Context& context) const {
  return {context.device->getMemoryFdKHR({.memory = *memory_, .handleType = kSharedByFile}), memory_type_,
          context.adapter.uuids};
}

bool Buffer::try_heap(const Context& context, const MemoryChoice& choice, uint64_t size,
                      const void* sharing) try {
  memory_type_ = choice.type;
  const vk::MemoryAllocateFlagsInfo flags{.pNext = sharing,
                                          .flags = vk::MemoryAllocateFlagBits::eDeviceAddress};
  memory_ = context.device->allocateMemoryUnique(
      {.pNext = &flags, .allocationSize = size, .memoryTypeIndex = choice.type});
  return true;
} catch (const vk::OutOfDeviceMemoryError&) {
  return false;
}

}  // namespace torch_vk::vulkan
