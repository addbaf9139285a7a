#include "backend/runtime/streams.h"

#include <mutex>

#include "backend/runtime/devices.h"
#include "vulkan/base/platform.h"

namespace torch_vk {
namespace {

// More streams share these, as CUDA's do its pool, and then wait for each other's work too.
constexpr size_t kSideStreams = 64;

struct StreamProgress {
  vulkan::Mark mark;
  int threads = 0;             // whose current stream it is
  uint64_t commands_seen = 0;  // any further ones may be those threads'
};

thread_local std::array<c10::StreamId, vulkan::Device::kMost> current_streams{};
std::mutex progress_mutex;
std::array<std::array<StreamProgress, 1 + kSideStreams>, vulkan::Device::kMost> all_progress;

StreamProgress& progress_of(c10::Stream stream) {
  const size_t slot = stream.id() == kDefaultStream ? 0 : 1 + static_cast<size_t>(stream.id()) % kSideStreams;
  return all_progress.at(stream.device_index()).at(slot);
}

StreamProgress& brought_up_to_date(c10::Stream stream) {
  StreamProgress& progress = progress_of(stream);
  if (!vulkan::Device::is_started(stream.device_index()) || vulkan::in_forked_child()) return progress;
  vulkan::Device& device = vulkan_device(stream.device());
  const uint64_t commands = device.command_count();
  const bool has_more = std::exchange(progress.commands_seen, commands) != commands && progress.threads > 0;
  if (has_more || stream.id() == kDefaultStream) progress.mark.batch = device.latest().batch;
  return progress;
}

}  // namespace

c10::Stream current_stream(c10::DeviceIndex device) {
  return c10::Stream(c10::Stream::UNSAFE, {kVk, device}, current_streams.at(device));
}

c10::Stream exchange_stream(c10::Stream stream) {
  const c10::Stream before = current_stream(stream.device_index());
  if (stream == before) return before;
  current_streams.at(stream.device_index()) = stream.id();
  const std::scoped_lock lock(progress_mutex);
  if (before.id() != kDefaultStream) --brought_up_to_date(before).threads;
  if (stream.id() != kDefaultStream) ++brought_up_to_date(stream).threads;
  return before;
}

vulkan::Mark mark_of(c10::Stream stream) {
  const std::scoped_lock lock(progress_mutex);
  return brought_up_to_date(stream).mark;
}

void add_to_stream(c10::Stream stream, const vulkan::Mark& mark) {
  const std::scoped_lock lock(progress_mutex);
  progress_of(stream).mark = progress_of(stream).mark.with(mark);
}

}  // namespace torch_vk
