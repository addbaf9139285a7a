#include "vulkan/queue/copy_queue.h"

namespace torch_vk::vulkan {

CopyQueue::CopyQueue(const Context& context)
    : device_(*context.device),
      queue_(device_.getQueue(context.adapter.copy_family,
                              context.adapter.copy_family == context.adapter.queue_family ? 1 : 0)),
      pool_(device_.createCommandPoolUnique({.flags = vk::CommandPoolCreateFlagBits::eTransient,
                                             .queueFamilyIndex = context.adapter.copy_family})),
      timeline_(context) {}

void CopyQueue::submit(Location to, Location from, uint64_t size, const Timeline& other, uint64_t batch) {
  using enum vk::AccessFlagBits;
  static constexpr vk::PipelineStageFlags kCopies = vk::PipelineStageFlagBits::eTransfer;
  retire_finished();
  const uint64_t number = submitted_ + 1;
  const vk::CommandBuffer commands =
      device_.allocateCommandBuffers({.commandPool = *pool_, .commandBufferCount = 1})[0];
  const auto show_writes_to = [&](vk::PipelineStageFlags stage, vk::AccessFlags access) {
    commands.pipelineBarrier(kCopies, stage, {},
                             vk::MemoryBarrier{.srcAccessMask = eTransferWrite, .dstAccessMask = access}, {},
                             {});
  };
  commands.begin({.flags = vk::CommandBufferUsageFlagBits::eOneTimeSubmit});
  commands.copyBuffer(from.buffer->handle(), to.buffer->handle(),
                      vk::BufferCopy{from.offset, to.offset, size});
  show_writes_to(kCopies, eTransferRead | eTransferWrite);
  timeline_.record_receipt(commands, number);
  show_writes_to(vk::PipelineStageFlagBits::eHost, eHostRead);
  commands.end();
  timeline_.submit(queue_, commands, number, &other, batch, kCopies);
  in_flight_.push_back({number, accesses_of(to, from, size), commands});
  submitted_ = number;
}

uint64_t CopyQueue::last_conflict(std::span<const Access> accesses) {
  retire_finished();
  const auto found = std::find_if(in_flight_.rbegin(), in_flight_.rend(),
                                  [&](const Copy& it) { return any_conflict(it.accesses, accesses); });
  return found == in_flight_.rend() ? 0 : found->number;
}

void CopyQueue::retire_finished() {
  const uint64_t finished = in_flight_.empty() ? 0 : timeline_.finished();
  for (; !in_flight_.empty() && in_flight_.front().number <= finished; in_flight_.pop_front())
    device_.freeCommandBuffers(*pool_, in_flight_.front().commands);
}

}  // namespace torch_vk::vulkan
