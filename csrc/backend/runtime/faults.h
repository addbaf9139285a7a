// Turns what a kernel wrote into its error word into an exception.
#pragma once

#include "vulkan/device.h"

namespace torch_vk {

// Called by every read, with the range that it reads. Raises for this thread's own finished work, and for
// anyone's that has spoilt the range. The device stays usable.
void raise_fault(vulkan::Device& device, const vulkan::Access& range = {});

// Waits for all work, and raises a fault that no thread has raised.
void raise_unheard_fault(vulkan::Device& device);

}  // namespace torch_vk
