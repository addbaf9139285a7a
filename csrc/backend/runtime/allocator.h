// Tensors' memory on the device.
#pragma once

#include <ATen/core/Tensor.h>

namespace torch_vk {

// Uninitialised, and without a trip through the dispatcher.
at::Tensor new_tensor(c10::IntArrayRef sizes, c10::ScalarType dtype, c10::Device device,
                      std::optional<c10::MemoryFormat> format = std::nullopt);
at::Tensor new_tensor(c10::IntArrayRef sizes, c10::IntArrayRef strides, c10::ScalarType dtype,
                      c10::Device device);

// Hears of each block once it is allocated, and with a negative size once it is freed. Null ends it.
using MemoryObserver = void (*)(c10::DeviceIndex device, uint64_t address, int64_t size);
void set_memory_observer(MemoryObserver observer);

// Keeps the contents that still fit.
void resize_storage(const c10::Storage& storage, size_t bytes);

}  // namespace torch_vk
