// Cooperative matrices: which products the device's matrix units take.
#pragma once

#include <span>

#include "vulkan/adapter/adapters.h"

namespace torch_vk::vulkan {

// For an adapter that offers VK_KHR_cooperative_matrix.
MatrixUnits probe_matrix_units(const Adapter& adapter, bool with_bfloat16);

// Such a kernel's pipeline must ask for full subgroups.
bool uses_matrix_units(std::span<const uint32_t> spirv);

}  // namespace torch_vk::vulkan
