// Moves runs of elements between the host and a device. Both tensors are 1-D, contiguous and equally long.
// The host casts and resolves its own lazy bits on the way; the device's side must have none.
#pragma once

#include <ATen/core/Tensor.h>

namespace torch_vk {

// Does not wait, and the source may be changed or freed on return.
void upload(const at::Tensor& to, const at::Tensor& from);

// Waits, and raises any fault of this thread's work, or of the work behind the source.
void download(const at::Tensor& to, const at::Tensor& from);

// One is in pinned memory, and both have one dtype. This does not wait, and the copy joins the current
// stream. False if the device cannot reach that memory.
bool start_transfer(const at::Tensor& to, const at::Tensor& from);

// The one element of a device tensor, as its bytes.
void download_element(void* to, const at::Tensor& from);

// In both directions, since the process began.
uint64_t transferred_bytes();

}  // namespace torch_vk
