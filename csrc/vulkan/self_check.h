#pragma once

#include "vulkan/queue/queue.h"

namespace torch_vk::vulkan {

// Runs the driver's own arithmetic on hard cases, and says which of it gives the host's answers.
// The verdict is cached for each driver.
Arithmetic check_arithmetic(const Context& context, Queue& queue);

}  // namespace torch_vk::vulkan
