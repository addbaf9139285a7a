// All that depends on who made the driver.
#pragma once

#include <vector>

#include "vulkan/base/api.h"
#include "vulkan/base/capabilities.h"

namespace torch_vk::vulkan {

void apply_instance_quirks(vk::InstanceCreateInfo& info, std::vector<const char*>& extensions);

struct Maker {
  uint32_t vendor;
  vk::DriverId driver;
  bool has_mixed_dot_products;  // which AMD's GPUs gained along with their matrix units
};

void apply_device_quirks(const Maker& maker, Capabilities& capabilities);

}  // namespace torch_vk::vulkan
