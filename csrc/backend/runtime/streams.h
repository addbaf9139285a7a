// Streams. Kernels run in one order whatever their stream, and copies wait for the commands that they
// conflict with. So a stream orders nothing on the device, and only says what the host must wait for.
#pragma once

#include <c10/core/Stream.h>

#include "vulkan/queue/mark.h"

namespace torch_vk {

constexpr c10::StreamId kDefaultStream = 0;

// This thread's.
c10::Stream current_stream(c10::DeviceIndex device);
c10::Stream exchange_stream(c10::Stream stream);

// It is reached when the stream's work so far has finished, and all that the stream has waited for.
vulkan::Mark mark_of(c10::Stream stream);
void add_to_stream(c10::Stream stream, const vulkan::Mark& mark);

}  // namespace torch_vk
