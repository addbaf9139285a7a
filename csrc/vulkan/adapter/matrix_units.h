// Cooperative matrices: which products the device's matrix units take.
#pragma once

#include "vulkan/adapter/adapters.h"

namespace torch_vk::vulkan {

// For an adapter that offers VK_KHR_cooperative_matrix.
MatrixUnits probe_matrix_units(const Adapter& adapter, bool with_bfloat16);

}  // namespace torch_vk::vulkan
