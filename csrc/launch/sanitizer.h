// TORCH_VK_SANITIZE: runs each launch alone, and raises for a hazard in the log of its accesses.
#pragma once

#include <c10/core/Device.h>

#include "vulkan/device.h"

namespace torch_vk {

uint64_t access_log_address(c10::Device device);

void launch_sanitized(c10::Device device, const vulkan::Dispatch& work, uint32_t threads);

}  // namespace torch_vk
