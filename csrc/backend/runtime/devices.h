// From PyTorch's devices and tensors to the Vulkan layer's devices and addresses.
#pragma once

#include <ATen/core/TensorBase.h>

#include "vulkan/device.h"

namespace torch_vk {

constexpr c10::DeviceType kVk = c10::DeviceType::PrivateUse1;

c10::DeviceIndex current_index();
void set_current_index(c10::DeviceIndex index) noexcept;
void check_device_index(c10::DeviceIndex index);

// An index of -1 means the current device.
vulkan::Device& vulkan_device(c10::DeviceIndex index);
inline vulkan::Device& vulkan_device(c10::Device device) { return vulkan_device(device.index()); }

// Waits for all work, and raises any fault of this thread's.
void synchronize(c10::DeviceIndex index);

// A data pointer is a device address with these bits flipped. Software drivers hand out addresses that
// the host can read, so without the tag a stray host access would pass every test and crash on a GPU.
constexpr uint64_t address_tag(c10::DeviceIndex index) {
  return (uint64_t{0x40} + static_cast<uint8_t>(index)) << 48;
}

// The address of the tensor's first element, after checking that its storage holds `bytes` from there.
uint64_t device_address(const at::TensorBase& tensor, uint64_t bytes, bool for_writing);

}  // namespace torch_vk
