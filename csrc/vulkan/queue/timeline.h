// How far a queue has come, by batch number, and whether its device has been lost.
#pragma once

#include <atomic>
#include <chrono>

#include "vulkan/adapter/context.h"
#include "vulkan/base/interrupts.h"

namespace torch_vk::vulkan {

class Timeline {
 public:
  explicit Timeline(const Context& context);

  static inline std::atomic<const Interrupts*> interrupts = nullptr;

  // i915 can cancel work and still signal the semaphore, so each batch ends by writing its number into a
  // place of its own. Must come before its submission.
  void record_receipt(vk::CommandBuffer commands, uint64_t batch);
  // Unless `awaited` is 0, these stages wait until the other timeline has reached it.
  void submit(vk::Queue queue, vk::CommandBuffer commands, uint64_t batch, const Timeline* other,
              uint64_t awaited, vk::PipelineStageFlags stages);

  uint64_t finished();
  // False if Ctrl-C came first. It then stays pending.
  bool await(uint64_t batch, Interruptible interruptible);

  void refuse_if_lost() const;
  [[noreturn]] void report_loss(const char* cause);

 private:
  void confirm(uint64_t batch);

  vk::Device device_;
  std::chrono::microseconds polling_;
  vk::UniqueSemaphore semaphore_;
  Buffer receipts_;  // a ring
  std::atomic<uint64_t> announced_ = 0;
  std::atomic<uint64_t> confirmed_ = 0;
  std::atomic<bool> lost_ = false;
};

}  // namespace torch_vk::vulkan
