// Readings of a device's clock, for events and the profiler.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

namespace torch_vk::vulkan {

struct Query {
  uint32_t slot;
  uint64_t batch;  // the one that writes it
};

// The slot is reused once the last copy is gone.
using Timestamp = std::shared_ptr<const Query>;

// One kernel or copy on the device's timeline.
struct TimedCommand {
  int device;
  std::string kernel;  // empty for a copy
  Timestamp begin, end;
};

// Hears of each command as it is recorded: on the recording thread, and under the queue's lock.
using Tracer = void (*)(TimedCommand command);

// For all devices; null ends it. Traced commands do not overlap.
void set_tracer(Tracer tracer);
Tracer current_tracer();

}  // namespace torch_vk::vulkan
