// All that depends on who made the driver.
#pragma once

#include <vector>

#include "vulkan/api.h"
#include "vulkan/capabilities.h"

namespace torch_vk::vulkan {

void apply_instance_quirks(vk::InstanceCreateInfo& info, std::vector<const char*>& extensions);

void apply_device_quirks(uint32_t vendor, vk::DriverId driver, Capabilities& capabilities);

}  // namespace torch_vk::vulkan
