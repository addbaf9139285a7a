// A Vulkan layer that makes lavapipe misbehave as real drivers do. The variable MISBEHAVIOUR names the way,
// and is read at each call, so a program can set it once it is under way.
#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

#include "layer_frame.h"
#include "second_queue.h"

namespace {

using layer::find_in_chain;

constexpr VkDeviceSize kMiB = 1 << 20;
// A small heap that is marked local, as on an APU, and a larger one. Other programs use a quarter of each.
constexpr std::array kHeapSizes{128 * kMiB, 512 * kMiB};

std::mutex mutex;
std::array<VkDeviceSize, 2> heap_usage;
std::map<VkDeviceMemory, std::pair<uint32_t, VkDeviceSize>> allocations;

bool does(std::string_view way) {
  const char* const chosen = std::getenv("MISBEHAVIOUR");
  return chosen != nullptr && way == chosen;
}

bool has_two_heaps() { return does("split_heaps") || does("small_heap"); }

void misreport(VkPhysicalDeviceProperties& it) {
  if (does("split_heaps")) it.deviceType = VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU;
  if (does("small_heap")) it.deviceType = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
  if (does("few_threads")) it.limits.maxComputeWorkGroupInvocations = 128;
  if (does("as_old_lavapipe")) it.driverVersion = 1;
  if (does("as_intel")) it.vendorID = 0x8086;
  if (does("hides_subgroup_sizes")) it.apiVersion = VK_API_VERSION_1_2;
}

void first_properties(VkPhysicalDevice gpu, VkPhysicalDeviceProperties* out) {
  NEXT_OF_INSTANCE(vkGetPhysicalDeviceProperties)(gpu, out);
  misreport(*out);
}

VkResult extensions(VkPhysicalDevice gpu, const char* layer_name, uint32_t* count,
                    VkExtensionProperties* out) {
  const VkResult result = NEXT_OF_INSTANCE(vkEnumerateDeviceExtensionProperties)(gpu, layer_name, count, out);
  if (out == nullptr || !does("hides_subgroup_sizes")) return result;
  const auto tells_sizes = [](const VkExtensionProperties& it) {
    return std::string_view(it.extensionName) == VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME;
  };
  *count = std::remove_if(out, out + *count, tells_sizes) - out;
  return result;
}

void properties(VkPhysicalDevice gpu, VkPhysicalDeviceProperties2* out) {
  NEXT_OF_INSTANCE(vkGetPhysicalDeviceProperties2)(gpu, out);
  misreport(out->properties);
  auto* const v12 = find_in_chain<VkPhysicalDeviceVulkan12Properties>(
      out->pNext, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES);
  if (v12 != nullptr && does("as_moltenvk")) v12->driverID = VK_DRIVER_ID_MOLTENVK;
}

void heaps(VkPhysicalDevice gpu, VkPhysicalDeviceMemoryProperties* out) {
  NEXT_OF_INSTANCE(vkGetPhysicalDeviceMemoryProperties)(gpu, out);
  if (!has_two_heaps()) return;
  constexpr auto kMapped = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
  *out = {2,
          {{VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, 0}, {kMapped, 1}},
          2,
          {{kHeapSizes[0], VK_MEMORY_HEAP_DEVICE_LOCAL_BIT}, {kHeapSizes[1], 0}}};
}

void heaps_and_budgets(VkPhysicalDevice gpu, VkPhysicalDeviceMemoryProperties2* out) {
  NEXT_OF_INSTANCE(vkGetPhysicalDeviceMemoryProperties2)(gpu, out);
  heaps(gpu, &out->memoryProperties);
  auto* const budgets = find_in_chain<VkPhysicalDeviceMemoryBudgetPropertiesEXT>(
      out->pNext, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT);
  if (budgets == nullptr || !has_two_heaps()) return;
  const std::scoped_lock lock(mutex);
  for (size_t heap = 0; heap < kHeapSizes.size(); ++heap) {
    budgets->heapBudget[heap] = kHeapSizes.at(heap) / 4 * 3;
    budgets->heapUsage[heap] = heap_usage.at(heap);
  }
}

void requirements(VkDevice device, VkBuffer buffer, VkMemoryRequirements* out) {
  NEXT(vkGetBufferMemoryRequirements)(device, buffer, out);
  if (has_two_heaps()) out->memoryTypeBits = 0b11;
}

VkResult allocate(VkDevice device, const VkMemoryAllocateInfo* info, const VkAllocationCallbacks* allocator,
                  VkDeviceMemory* out) {
  if (does("failed_allocations")) return VK_ERROR_OUT_OF_DEVICE_MEMORY;
  if (!has_two_heaps()) return NEXT(vkAllocateMemory)(device, info, allocator, out);
  VkMemoryAllocateInfo real = *info;
  const uint32_t heap = std::exchange(real.memoryTypeIndex, 0);
  const std::scoped_lock lock(mutex);
  if (heap_usage.at(heap) + real.allocationSize > kHeapSizes.at(heap)) return VK_ERROR_OUT_OF_DEVICE_MEMORY;
  const VkResult result = NEXT(vkAllocateMemory)(device, &real, allocator, out);
  heap_usage.at(heap) += real.allocationSize;
  allocations[*out] = {heap, real.allocationSize};
  return result;
}

void release(VkDevice device, VkDeviceMemory memory, const VkAllocationCallbacks* allocator) {
  const std::scoped_lock lock(mutex);
  if (const auto known = allocations.extract(memory))
    heap_usage.at(known.mapped().first) -= known.mapped().second;
  NEXT(vkFreeMemory)(device, memory, allocator);
}

VkResult wait(VkDevice device, const VkSemaphoreWaitInfo* info, uint64_t timeout) {
  layer::second_queue::let_go({info->pSemaphores[0], info->pValues[0]});
  return does("early_wakeups") ? VK_SUCCESS : NEXT(vkWaitSemaphores)(device, info, timeout);
}

VkResult counter(VkDevice device, VkSemaphore semaphore, uint64_t* out) {
  const VkResult result = NEXT(vkGetSemaphoreCounterValue)(device, semaphore, out);
  if (does("runaway_counter")) *out = UINT64_MAX;
  return result;
}

// Only one is dropped, so that the next could hide it.
VkResult submit(VkQueue queue, uint32_t count, const VkSubmitInfo* batches, VkFence fence) {
  if (layer::second_queue::is_on()) return layer::second_queue::hold(queue, batches[0]);
  static bool dropped = false;
  std::vector<VkSubmitInfo> passed(batches, batches + count);
  if (does("dropped_batch") && !std::exchange(dropped, true)) passed[0].commandBufferCount = 0;
  return NEXT(vkQueueSubmit)(queue, count, passed.data(), fence);
}

// So that a test knows that it has tested something.
void announce_fault() { std::puts("planted"); }

// Numbers from the SPIR-V specification.
constexpr uint32_t kHeaderWords = 5;
constexpr uint32_t kOpUndef = 1;
constexpr uint32_t kOpExecutionMode = 16;
constexpr uint32_t kOpTypeVector = 23;
constexpr uint32_t kOpLoad = 61;
constexpr uint32_t kOpCopyObject = 83;
constexpr uint32_t kOpControlBarrier = 224;
constexpr uint32_t kOpMatrixMulAdd = 4459;
constexpr uint32_t kLocalSize = 17;

// wrong_products: each product on the matrix units just returns its addend.
// wrong_unaligned_loads: 16 bytes that are aligned only to a word are not loaded.
// refuses_small_tiles: a kernel of 128 threads with barriers does not compile.
VkResult create_shader(VkDevice device, const VkShaderModuleCreateInfo* info,
                       const VkAllocationCallbacks* allocator, VkShaderModule* out) {
  std::vector<uint32_t> words(info->pCode, info->pCode + kHeaderWords);
  std::set<uint32_t> vectors_of_four;
  uint32_t threads = 0;
  for (const uint32_t* at = info->pCode + kHeaderWords; at < info->pCode + info->codeSize / 4;
       at += *at >> 16) {
    const uint32_t opcode = *at & 0xFFFF;
    if (opcode == kOpTypeVector && at[3] == 4) vectors_of_four.insert(at[1]);
    if (opcode == kOpExecutionMode && at[2] == kLocalSize) threads = at[3];
    if (opcode == kOpControlBarrier && threads == 128 && does("refuses_small_tiles")) {
      announce_fault();
      return VK_ERROR_UNKNOWN;
    }
    const bool unaligned =
        opcode == kOpLoad && *at >> 16 == 6 && at[5] == 4 && vectors_of_four.contains(at[1]);
    if (opcode == kOpMatrixMulAdd && does("wrong_products")) {
      words.insert(words.end(), {4 << 16 | kOpCopyObject, at[1], at[2], at[5]});
    } else if (unaligned && does("wrong_unaligned_loads")) {
      words.insert(words.end(), {3 << 16 | kOpUndef, at[1], at[2]});
    } else {
      words.insert(words.end(), at, at + (*at >> 16));
    }
  }
  VkShaderModuleCreateInfo changed = *info;
  changed.pCode = words.data();
  changed.codeSize = words.size() * 4;
  return NEXT(vkCreateShaderModule)(device, &changed, allocator, out);
}

}  // namespace

layer::Functions layer::replacements() {
  Functions all = second_queue::replacements();
  all.insert({{"vkGetPhysicalDeviceProperties2", as_any(properties)},
              {"vkGetPhysicalDeviceProperties", as_any(first_properties)},
              {"vkEnumerateDeviceExtensionProperties", as_any(extensions)},
              {"vkGetPhysicalDeviceMemoryProperties", as_any(heaps)},
              {"vkGetPhysicalDeviceMemoryProperties2", as_any(heaps_and_budgets)},
              {"vkGetBufferMemoryRequirements", as_any(requirements)},
              {"vkAllocateMemory", as_any(allocate)},
              {"vkFreeMemory", as_any(release)},
              {"vkWaitSemaphores", as_any(wait)},
              {"vkGetSemaphoreCounterValue", as_any(counter)},
              {"vkQueueSubmit", as_any(submit)},
              {"vkCreateShaderModule", as_any(create_shader)}});
  return all;
}
