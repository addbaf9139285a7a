#include "vulkan/adapter/heaps.h"

#include <algorithm>
#include <bit>
#include <bitset>
#include <span>

namespace torch_vk::vulkan {
namespace {

using Property = vk::MemoryPropertyFlagBits;

constexpr auto kMapped = Property::eHostVisible | Property::eHostCoherent;
// Other properties need features that are not enabled.
constexpr auto kOrdinary = kMapped | Property::eDeviceLocal | Property::eHostCached;

// An integrated GPU's heaps are all the host's memory, and the one that is marked local can be tiny.
bool uses_all_heaps(const Capabilities& device) { return device.type == DeviceType::kIntegrated; }

// The properties that a type must have, and those that the best one has.
std::pair<vk::MemoryPropertyFlags, vk::MemoryPropertyFlags> properties_for(Placement placement,
                                                                           bool unified) {
  if (placement == Placement::kUpload) return {kMapped, kMapped};
  if (placement == Placement::kArguments) return {kMapped, kMapped | Property::eDeviceLocal};
  if (placement == Placement::kDownload || placement == Placement::kPinned)
    return {kMapped, kMapped | Property::eHostCached};
  // On a discrete GPU, mapped device memory is scarce and slow to read.
  if (!unified) return {{}, Property::eDeviceLocal};
  return {kMapped, kOrdinary};
}

}  // namespace

void read_heaps(vk::PhysicalDevice handle, Capabilities& out) {
  const auto memory = handle.getMemoryProperties();
  uint64_t local = 0;
  uint64_t mapped = 0;
  for (const vk::MemoryType& type : std::span(memory.memoryTypes.data(), memory.memoryTypeCount)) {
    if (!(type.propertyFlags & Property::eDeviceLocal)) continue;
    const uint64_t size = memory.memoryHeaps[type.heapIndex].size;
    local = std::max(local, size);
    if ((type.propertyFlags & kMapped) == kMapped) mapped = std::max(mapped, size);
  }
  out.features.unified_memory = out.type != DeviceType::kDiscrete && mapped == local;
  uint64_t all = 0;
  for (uint32_t heap = 0; heap < memory.memoryHeapCount; ++heap) all += memory.memoryHeaps[heap].size;
  out.total_memory = uses_all_heaps(out) ? all : local;
}

std::vector<MemoryChoice> memory_choices(const Adapter& adapter, const Features& features,
                                         Placement placement, uint32_t allowed) {
  const auto memory = adapter.handle.getMemoryProperties();
  const auto [required, wanted] = properties_for(placement, features.unified_memory);
  std::vector<MemoryChoice> found;
  for (uint32_t type = 0; type < memory.memoryTypeCount; ++type) {
    const auto [flags, heap] = memory.memoryTypes[type];
    if ((allowed >> type & 1U) != 0 && (flags & required) == required && !(flags & ~kOrdinary))
      found.push_back({type, heap, flags});
  }
  const bool for_tensors = placement == Placement::kDevice || placement == Placement::kShared;
  std::ranges::stable_sort(found, {}, [&, best = wanted](const MemoryChoice& it) {
    const vk::MemoryHeap& heap = memory.memoryHeaps[it.heap];
    return std::tuple(for_tensors && !(it.flags & Property::eDeviceLocal),
                      std::popcount(static_cast<uint32_t>(it.flags ^ best)), ~heap.size);
  });
  std::bitset<VK_MAX_MEMORY_HEAPS> seen;
  std::vector<MemoryChoice> choices;
  for (const MemoryChoice& it : found) {
    if (!seen[it.heap]) choices.push_back(it);
    seen.set(it.heap);
  }
  if (choices.empty()) throw std::runtime_error("vk: the driver offers no suitable memory type");
  if (for_tensors && !uses_all_heaps(adapter.capabilities)) choices.resize(1);
  return choices;
}

uint64_t room_in_heap(const Adapter& adapter, uint32_t heap) {
  const bool has_budgets = adapter.offers(VK_EXT_MEMORY_BUDGET_EXTENSION_NAME);
  vk::PhysicalDeviceMemoryBudgetPropertiesEXT budgets;
  vk::PhysicalDeviceMemoryProperties2 properties{.pNext = has_budgets ? &budgets : nullptr};
  adapter.handle.getMemoryProperties2(&properties);
  const uint64_t size = properties.memoryProperties.memoryHeaps[heap].size;
  const uint64_t budget = has_budgets ? std::min(budgets.heapBudget[heap], size) : size;
  return budget - std::min(budgets.heapUsage[heap], budget);
}

}  // namespace torch_vk::vulkan
