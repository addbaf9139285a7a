// Gives lavapipe a second family of queues, which can only copy, under MISBEHAVIOUR=held_queues. Both queues
// then hold each submission back until the host, or work that has been let go, waits for it. So work runs as
// late as Vulkan allows, and a missing wait shows as a wrong result.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <mutex>
#include <string_view>
#include <vector>

#include "layer_frame.h"

namespace layer::second_queue {

constexpr uint32_t kCopyFamily = 1;

struct Point {
  VkSemaphore semaphore = VK_NULL_HANDLE;
  uint64_t value = 0;
};

struct Submission {
  VkCommandBuffer commands;
  Point awaited, signalled;
};

inline std::recursive_mutex mutex;
inline VkQueue real_queue;
inline void* loader_data;  // its address is the second queue's handle
inline std::map<VkQueue, std::deque<Submission>> held;

inline bool is_on() {
  const char* const chosen = std::getenv("MISBEHAVIOUR");
  return chosen != nullptr && std::string_view(chosen) == "held_queues";
}

inline void families(VkPhysicalDevice gpu, uint32_t* count, VkQueueFamilyProperties* out) {
  NEXT_OF_INSTANCE(vkGetPhysicalDeviceQueueFamilyProperties)(gpu, count, out);
  if (!is_on()) return;
  *count = 2;
  if (out != nullptr) out[kCopyFamily] = {VK_QUEUE_TRANSFER_BIT, 1, 0, {1, 1, 1}};
}

inline VkResult device_with_one_queue(VkPhysicalDevice gpu, const VkDeviceCreateInfo* info,
                                      const VkAllocationCallbacks* allocator, VkDevice* out) {
  VkDeviceCreateInfo real = *info;
  real.queueCreateInfoCount = 1;
  return create_device(gpu, &real, allocator, out);
}

inline void get_queue(VkDevice handle, uint32_t family, uint32_t /*index*/, VkQueue* out) {
  NEXT(vkGetDeviceQueue)(handle, 0, 0, &real_queue);
  *out = family == kCopyFamily ? reinterpret_cast<VkQueue>(&loader_data) : real_queue;
}

inline VkResult create_pool(VkDevice handle, const VkCommandPoolCreateInfo* info,
                            const VkAllocationCallbacks* allocator, VkCommandPool* out) {
  VkCommandPoolCreateInfo real = *info;
  real.queueFamilyIndex = 0;
  return NEXT(vkCreateCommandPool)(handle, &real, allocator, out);
}

inline void let_go(const Point& wanted) {
  const std::scoped_lock lock(mutex);
  for (auto& [queue, line] : held) {
    while (!line.empty() && line.front().signalled.semaphore == wanted.semaphore &&
           line.front().signalled.value <= wanted.value) {
      const Submission next = line.front();
      line.pop_front();
      let_go(next.awaited);
      const VkTimelineSemaphoreSubmitInfo values{
          VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO, nullptr, 0, nullptr, 1, &next.signalled.value};
      const VkSubmitInfo info{
          VK_STRUCTURE_TYPE_SUBMIT_INFO, &values, 0, nullptr, nullptr, 1, &next.commands, 1,
          &next.signalled.semaphore};
      NEXT(vkQueueSubmit)(real_queue, 1, &info, VK_NULL_HANDLE);
    }
  }
}

inline VkResult hold(VkQueue queue, const VkSubmitInfo& info) {
  const auto* const values = find_in_chain<VkTimelineSemaphoreSubmitInfo>(
      info.pNext, VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO);
  const Point awaited =
      info.waitSemaphoreCount > 0 ? Point{info.pWaitSemaphores[0], values->pWaitSemaphoreValues[0]} : Point();
  const std::scoped_lock lock(mutex);
  held[queue].push_back(
      {info.pCommandBuffers[0], awaited, {info.pSignalSemaphores[0], values->pSignalSemaphoreValues[0]}});
  return VK_SUCCESS;
}

inline Functions replacements() {
  return {{"vkGetPhysicalDeviceQueueFamilyProperties", as_any(families)},
          {"vkCreateDevice", as_any(device_with_one_queue)},
          {"vkGetDeviceQueue", as_any(get_queue)},
          {"vkCreateCommandPool", as_any(create_pool)}};
}

}  // namespace layer::second_queue
