// Turns what a kernel wrote into the error word into an exception.
#pragma once

#include <string>

#include "vulkan/device.h"

namespace torch_vk {

// A number for kernels to report. It depends on the text alone, so cached kernels stay valid.
uint32_t register_fault_message(const std::string& message);

// Called by every read. The device stays usable.
void raise_fault(vulkan::Device& device);

}  // namespace torch_vk
