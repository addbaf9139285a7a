// The blocks that another process holds too: shared, or else copied.
#pragma once

#include <map>

#include "vulkan/queue/queue.h"

namespace torch_vk::vulkan {

class PassedBlocks {
 public:
  explicit PassedBlocks(Queue& queue) : queue_(queue) {}

  void add_shared(const Buffer& buffer) { add(buffer.address(), buffer.size(), buffer.handle()); }
  void add_copied(uint64_t address, uint64_t size) { add(address, size, nullptr); }
  void forget(uint64_t address);
  bool is_shared(const Access& access) { return any_ && !shared_among({&access, 1}).empty(); }

  // Runs what queues a command. A write to a copied block throws, as the other process would never see it.
  // Work on a shared one has finished on return, as on the CPU: the program may signal the other at once.
  void around(std::span<const Access> accesses, const auto& command) {
    if (!any_) return command();
    const std::vector<vk::Buffer> shared = shared_among(accesses);
    if (shared.empty()) return command();
    queue_.change_owner(shared, Queue::Owner::kThisProcess);
    command();
    queue_.change_owner(shared, Queue::Owner::kOthers);
    queue_.wait(queue_.flush(), Interruptible::kNo);
  }

 private:
  struct Block {
    uint64_t begin;
    vk::Buffer shared;
  };

  void add(uint64_t address, uint64_t size, vk::Buffer shared);
  std::vector<vk::Buffer> shared_among(std::span<const Access> accesses);

  Queue& queue_;
  std::mutex mutex_;
  std::map<uint64_t, Block> by_end_;
  std::atomic<bool> any_ = false;
};

}  // namespace torch_vk::vulkan
