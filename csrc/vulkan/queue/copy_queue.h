// The second queue, which runs copies in order, beside the kernels. Queue owns it, and holds the lock.
#pragma once

#include <deque>
#include <span>

#include "vulkan/base/range.h"
#include "vulkan/queue/timeline.h"

namespace torch_vk::vulkan {

class CopyQueue {
 public:
  explicit CopyQueue(const Context& context);

  // It starts once the other timeline has reached `batch`, which must have been submitted.
  void submit(Location to, Location from, uint64_t size, const Timeline& other, uint64_t batch);

  uint64_t submitted() const { return submitted_; }
  // The last unfinished copy that conflicts with any of these, or 0.
  uint64_t last_conflict(std::span<const Access> accesses);
  Timeline& timeline() { return timeline_; }

 private:
  struct Copy {
    uint64_t number;
    std::array<Access, 2> accesses;
    vk::CommandBuffer commands;
  };

  void retire_finished();

  vk::Device device_;
  vk::Queue queue_;
  vk::UniqueCommandPool pool_;
  Timeline timeline_;
  std::deque<Copy> in_flight_;
  uint64_t submitted_ = 0;
};

// Those of a copy.
inline std::array<Access, 2> accesses_of(Location to, Location from, uint64_t size) {
  return {Access{to.address(), to.address() + size, true},
          Access{from.address(), from.address() + size, false}};
}

}  // namespace torch_vk::vulkan
