// Lets tests run the kernels of hardware that is not there. TORCH_VK_STAND_IN names it.
#pragma once

#include "vulkan/base/capabilities.h"

namespace torch_vk::vulkan {

void apply_stand_in(Capabilities& capabilities);

}  // namespace torch_vk::vulkan
