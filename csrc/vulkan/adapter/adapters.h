// The Vulkan instance and the physical devices that it finds.
#pragma once

#include <string>
#include <vector>

#include "vulkan/base/api.h"
#include "vulkan/base/capabilities.h"

namespace torch_vk::vulkan {

struct Adapter {
  vk::PhysicalDevice handle;
  uint32_t queue_family = 0;
  uint32_t copy_family = 0;  // of the second queue, if there is one
  std::vector<std::string> extensions;
  Capabilities capabilities;
  std::string uuids;  // of the device and its driver

  bool offers(std::string_view extension) const;
};

struct Adapters {
  std::vector<Adapter> usable;  // the best first
  std::string why_none;
};

// For a system that has no driver of its own. Call it before Vulkan starts.
void set_packaged_driver(const std::string& library);

// Starts Vulkan on the first call.
const Adapters& adapters();

// Sorts the best first, and drops software renderers when there is a GPU.
void rank_adapters(std::vector<Adapter>& found);

}  // namespace torch_vk::vulkan
