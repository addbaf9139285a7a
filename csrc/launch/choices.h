// What steers the choice of kernels, beside the device and the operands.
#pragma once

#include "vulkan/capabilities.h"
#include "vulkan/settings.h"

namespace torch_vk {

enum class Plan : uint8_t { kByDevice, kGpu, kSoftware };

struct Choices {
  Plan plan = static_cast<Plan>(vulkan::choice_setting("TORCH_VK_PLAN", {"auto", "gpu", "software"}));

  // These let tests reach, with small tensors, the paths that they otherwise could not.
  bool verify_keys = false;  // generate each kernel again on a cache hit, and raise if its text differs
  bool wide_indices = false;
};

Choices& choices();

// Many short threads that cooperate suit a GPU; few long ones without barriers suit a software renderer.
bool plans_for_gpu(const vulkan::Capabilities& device);

// While one lives, this thread's launches time or check kernels, and are not the program's.
class Trial {
 public:
  Trial();
  ~Trial();
  Trial(const Trial&) = delete;
  Trial& operator=(const Trial&) = delete;

  static void note_launch();
};

uint64_t trial_launches();

}  // namespace torch_vk
