// Reads what a physical device offers, and starts it with the features that are wanted.
#pragma once

#include "vulkan/adapter/adapters.h"

namespace torch_vk::vulkan {

// Throws what a device below the floor lacks.
Adapter probe(vk::PhysicalDevice handle);

vk::UniqueDevice create_logical_device(const Adapter& adapter, const Features& features);

}  // namespace torch_vk::vulkan
