#include "vulkan/queue/timeline.h"

#include <cstring>
#include <tuple>

#include "vulkan/base/counters.h"

namespace torch_vk::vulkan {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::nanoseconds kWaitSlice = std::chrono::milliseconds(50);
constexpr uint64_t kReceipts = 1024;
constexpr std::string_view kLoss =
    "vk: the device was lost, and its tensors with it. Restart the process to use it again.";

vk::UniqueSemaphore create_timeline(vk::Device device) {
  const vk::SemaphoreTypeCreateInfo type{.semaphoreType = vk::SemaphoreType::eTimeline};
  return device.createSemaphoreUnique({.pNext = &type});
}

// By the clock, since one long operator can be thousands of waits that each end in time.
bool is_interrupted() {
  thread_local Clock::time_point due;
  const auto now = Clock::now();
  const Interrupts* const interrupts = Timeline::interrupts;
  if (now < due || interrupts == nullptr) return false;
  if (interrupts->is_pending()) return true;
  due = now + kWaitSlice;
  return false;
}

}  // namespace

Timeline::Timeline(const Context& context)
    : device_(*context.device),
      polling_(context.capabilities.poll_microseconds),
      semaphore_(create_timeline(device_)),
      receipts_(context, kReceipts * 4, Placement::kDownload) {
  std::memset(receipts_.mapped(), 0, receipts_.size());
}

void Timeline::record_receipt(vk::CommandBuffer commands, uint64_t batch) {
  if (batch > kReceipts) await(batch - kReceipts, Interruptible::kNo);
  commands.fillBuffer(receipts_.handle(), batch % kReceipts * 4, 4, static_cast<uint32_t>(batch));
  announced_ = batch;
}

void Timeline::submit(vk::Queue queue, vk::CommandBuffer commands, uint64_t batch, const Timeline* other,
                      uint64_t awaited, vk::PipelineStageFlags stages) try {
  const uint32_t waits = awaited > 0 ? 1 : 0;
  const vk::TimelineSemaphoreSubmitInfo values{.waitSemaphoreValueCount = waits,
                                               .pWaitSemaphoreValues = &awaited,
                                               .signalSemaphoreValueCount = 1,
                                               .pSignalSemaphoreValues = &batch};
  queue.submit(vk::SubmitInfo{.pNext = &values,
                              .waitSemaphoreCount = waits,
                              .pWaitSemaphores = waits > 0 ? &*other->semaphore_ : nullptr,
                              .pWaitDstStageMask = &stages,
                              .commandBufferCount = 1,
                              .pCommandBuffers = &commands,
                              .signalSemaphoreCount = 1,
                              .pSignalSemaphores = &*semaphore_});
  ++counters.submissions;
} catch (const vk::SystemError& error) {
  report_loss(error.what());
}

uint64_t Timeline::finished() try {
  const uint64_t batch = device_.getSemaphoreCounterValue(*semaphore_);
  if (batch > announced_) report_loss("the driver claims work that it was never given");
  confirm(batch);
  return batch;
} catch (const vk::DeviceLostError& error) {
  report_loss(error.what());
}

bool Timeline::await(uint64_t batch, Interruptible interruptible) try {
  refuse_if_lost();
  if (batch <= confirmed_) return true;
  const vk::SemaphoreWaitInfo info{.semaphoreCount = 1, .pSemaphores = &*semaphore_, .pValues = &batch};
  const auto start = Clock::now();
  bool reached = false;
  // MoltenVK can end a wait early, above all after one that timed out. So only the counter is believed, and
  // polling does not wait.
  while (!reached && (interruptible == Interruptible::kNo || !is_interrupted())) {
    if (Clock::now() >= start + polling_) std::ignore = device_.waitSemaphores(info, kWaitSlice.count());
    refuse_if_lost();
    reached = finished() >= batch;
  }
  counters.waits.add_since(start);
  return reached;
} catch (const vk::DeviceLostError& error) {
  report_loss(error.what());
}

void Timeline::confirm(uint64_t batch) {
  auto* const receipts = reinterpret_cast<uint32_t*>(receipts_.mapped());
  for (uint64_t next = confirmed_ + 1; next <= batch; ++next) {
    // A later number is there only if another thread has confirmed this one meanwhile.
    const uint32_t written = std::atomic_ref(receipts[next % kReceipts]).load();
    if (static_cast<int32_t>(written - static_cast<uint32_t>(next)) < 0)
      report_loss("the driver dropped work");
  }
  if (batch > confirmed_) confirmed_ = batch;
}

void Timeline::refuse_if_lost() const {
  if (lost_) throw std::runtime_error(std::string(kLoss));
}

void Timeline::report_loss(const char* cause) {
  lost_ = true;
  throw std::runtime_error(std::string(kLoss) + " (" + cause + ")");
}

}  // namespace torch_vk::vulkan
