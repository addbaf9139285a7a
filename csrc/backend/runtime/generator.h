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

// A generator's part in a graph. During the capture it gives streams whose seed only stands for this object.
// Their offsets count from wherever the generator will be at each replay.
class CapturedDraws {
 public:
  static std::shared_ptr<CapturedDraws> of(const at::Generator& generator);
  // Null for an ordinary stream.
  static std::shared_ptr<const CapturedDraws> behind(const RandomStream& stream);

  // Moves the generator as the captured work would.
  void advance();
  // What a captured offset means in the latest replay.
  RandomStream at(uint64_t offset) const { return {start.seed, start.offset + offset}; }

  at::Generator generator;
  uint64_t token;
  RandomStream captured;  // the generator, as the captured work sees it
  RandomStream start;
};

}  // namespace torch_vk
