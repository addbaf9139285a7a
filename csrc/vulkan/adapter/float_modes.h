#pragma once

#include <cstdint>
#include <vector>

#include "vulkan/base/capabilities.h"

namespace torch_vk::vulkan {

// Asks for IEEE behaviour wherever the driver offers it. This edits the binary because glslang
// keeps only one width for each execution mode that the source names.
void add_float_modes(std::vector<uint32_t>& spirv, const Capabilities& capabilities);

}  // namespace torch_vk::vulkan
