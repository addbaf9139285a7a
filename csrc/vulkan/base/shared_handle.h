#pragma once

#include <cstdint>
#include <string>

namespace torch_vk::vulkan {

// What another process needs to use a buffer's memory.
struct SharedHandle {
  int file;  // a descriptor, which importing closes
  uint32_t memory_type;
  std::string origin;  // the UUIDs of the device and its driver, which must be the importer's too
};

}  // namespace torch_vk::vulkan
