// Random generators: a seed, and how far along Philox's counter they are.
#pragma once

#include <ATen/core/Generator.h>

namespace torch_vk {

// An index of -1 means the current device. Neither starts Vulkan.
const at::Generator& default_generator(c10::DeviceIndex index);
at::Generator new_generator(c10::DeviceIndex index);

// What one operator draws from. Every element has its own counter under this offset.
struct RandomStream {
  uint64_t seed;
  uint64_t offset;
};

// Advances the generator, or the device's default one.
RandomStream next_stream(const std::optional<at::Generator>& generator, c10::Device device);

}  // namespace torch_vk
