#include "launch/choices.h"

#include <atomic>

namespace torch_vk {
namespace {

thread_local int open_trials = 0;
thread_local uint64_t most_scratch = 0;
std::atomic<uint64_t> launches_in_trials = 0;

}  // namespace

Choices& choices() {
  static Choices current;
  return current;
}

bool plans_for_gpu(const vulkan::Capabilities& device) {
  return choices().plan == Plan::kByDevice ? device.cheap_barriers : choices().plan == Plan::kGpu;
}

Trial::Trial() { ++open_trials; }

Trial::~Trial() { --open_trials; }

void Trial::note_launch(const vulkan::Device& device, const vulkan::Pipeline& pipeline) {
  if (open_trials == 0) return;
  ++launches_in_trials;
  most_scratch = std::max(most_scratch, device.scratch_bytes(pipeline));
}

uint64_t Trial::take_scratch_bytes() { return std::exchange(most_scratch, 0); }

uint64_t trial_launches() { return launches_in_trials; }

}  // namespace torch_vk
