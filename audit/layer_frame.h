// What every Vulkan layer needs, for a program with one instance and one device. A layer is one source file
// that includes this and defines `replacements`.
#pragma once

#include <vulkan/vk_layer.h>
#include <vulkan/vulkan.h>

#include <map>
#include <string>

// The function of the next layer, or of the driver.
#define NEXT(name) reinterpret_cast<PFN_##name>(layer::next_device_function(layer::device, #name))
#define NEXT_OF_INSTANCE(name) reinterpret_cast<PFN_##name>(layer::next_of_instance.at(#name))

namespace layer {

using Functions = std::map<std::string, PFN_vkVoidFunction>;

Functions replacements();

inline VkDevice device;
inline PFN_vkGetInstanceProcAddr next_instance_function;
inline PFN_vkGetDeviceProcAddr next_device_function;
inline Functions next_of_instance;  // looked up early, as the loader later answers with the layer's own

PFN_vkVoidFunction as_any(auto function) { return reinterpret_cast<PFN_vkVoidFunction>(function); }

template <class Info>
Info* find_in_chain(const void* chain, VkStructureType type) {
  auto* link = static_cast<const VkBaseInStructure*>(chain);
  while (link && link->sType != type) link = link->pNext;
  return reinterpret_cast<Info*>(const_cast<VkBaseInStructure*>(link));
}

template <class Info>
Info* find_layer_link(const void* chain, VkStructureType type) {
  Info* info = find_in_chain<Info>(chain, type);
  while (info->function != VK_LAYER_LINK_INFO) info = find_in_chain<Info>(info->pNext, type);
  return info;
}

inline VkResult create_instance(const VkInstanceCreateInfo* info, const VkAllocationCallbacks* allocator,
                                VkInstance* out) {
  auto* link =
      find_layer_link<VkLayerInstanceCreateInfo>(info->pNext, VK_STRUCTURE_TYPE_LOADER_INSTANCE_CREATE_INFO);
  next_instance_function = link->u.pLayerInfo->pfnNextGetInstanceProcAddr;
  link->u.pLayerInfo = link->u.pLayerInfo->pNext;
  const auto next =
      reinterpret_cast<PFN_vkCreateInstance>(next_instance_function(nullptr, "vkCreateInstance"));
  const VkResult result = next(info, allocator, out);
  if (result != VK_SUCCESS) return result;
  next_of_instance["vkCreateDevice"] = next_instance_function(*out, "vkCreateDevice");
  for (const auto& [name, function] : replacements()) {
    if (name.starts_with("vkGetPhysicalDevice") || name.starts_with("vkEnumerateDevice"))
      next_of_instance[name] = next_instance_function(*out, name.c_str());
  }
  return result;
}

inline VkResult create_device(VkPhysicalDevice gpu, const VkDeviceCreateInfo* info,
                              const VkAllocationCallbacks* allocator, VkDevice* out) {
  auto* link =
      find_layer_link<VkLayerDeviceCreateInfo>(info->pNext, VK_STRUCTURE_TYPE_LOADER_DEVICE_CREATE_INFO);
  next_device_function = link->u.pLayerInfo->pfnNextGetDeviceProcAddr;
  link->u.pLayerInfo = link->u.pLayerInfo->pNext;
  const VkResult result = NEXT_OF_INSTANCE(vkCreateDevice)(gpu, info, allocator, out);
  device = *out;
  return result;
}

inline PFN_vkVoidFunction own_function(const char* name);

inline PFN_vkVoidFunction device_function(VkDevice handle, const char* name) {
  const auto own = own_function(name);
  return own ? own : next_device_function(handle, name);
}

inline PFN_vkVoidFunction instance_function(VkInstance handle, const char* name) {
  const auto own = own_function(name);
  return own ? own : next_instance_function(handle, name);
}

inline PFN_vkVoidFunction own_function(const char* name) {
  static const Functions functions = [] {
    Functions all = replacements();
    all.insert({{"vkGetInstanceProcAddr", as_any(instance_function)},
                {"vkGetDeviceProcAddr", as_any(device_function)},
                {"vkCreateInstance", as_any(create_instance)},
                {"vkCreateDevice", as_any(create_device)}});
    return all;
  }();
  const auto found = functions.find(name);
  return found == functions.end() ? nullptr : found->second;
}

}  // namespace layer

// NOLINTNEXTLINE(misc-definitions-in-headers): one source includes this
extern "C" VkResult vkNegotiateLoaderLayerInterfaceVersion(VkNegotiateLayerInterface* version) {
  version->loaderLayerInterfaceVersion = 2;
  version->pfnGetInstanceProcAddr = layer::instance_function;
  version->pfnGetDeviceProcAddr = layer::device_function;
  return VK_SUCCESS;
}
