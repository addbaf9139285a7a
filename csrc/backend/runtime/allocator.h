// Tensors' memory on the device.
#pragma once

#include <ATen/core/Tensor.h>

namespace torch_vk {

// Uninitialised, and without a trip through the dispatcher.
at::Tensor new_tensor(c10::IntArrayRef sizes, c10::ScalarType dtype, c10::Device device,
                      std::optional<c10::MemoryFormat> format = std::nullopt);
at::Tensor new_tensor(c10::IntArrayRef sizes, c10::IntArrayRef strides, c10::ScalarType dtype,
                      c10::Device device);

// Keeps the contents that still fit.
void resize_storage(const c10::Storage& storage, size_t bytes);

}  // namespace torch_vk
