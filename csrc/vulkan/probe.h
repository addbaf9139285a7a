// Asking a physical device what it offers, and creating a logical device with just that.
#pragma once

#include <optional>

#include "vulkan/adapters.h"

namespace torch_vk::vulkan {

// Nothing if the device is below the floor.
std::optional<Adapter> probe(vk::PhysicalDevice handle);

vk::UniqueDevice create_logical_device(const Adapter& adapter, const Features& features);

}  // namespace torch_vk::vulkan
