// What steers the choice of kernels, beside the device and the operands.
#pragma once

#include "backend/runtime/graph.h"
#include "vulkan/base/capabilities.h"
#include "vulkan/base/settings.h"

namespace torch_vk {

enum class Plan : uint8_t { kByDevice, kGpu, kSoftware };

struct Choices {
  Plan plan = static_cast<Plan>(vulkan::choice_setting("TORCH_VK_PLAN", {"auto", "gpu", "software"}));
  bool checks = vulkan::flag_setting("TORCH_VK_SELF_CHECK", true);
  bool tunes = vulkan::flag_setting("TORCH_VK_TUNE", true);
  bool sanitizes = vulkan::flag_setting("TORCH_VK_SANITIZE", false);
  bool tunes_in_full = false;  // times every candidate anew, however long that takes

  // These let tests reach, with small tensors, the paths that they otherwise could not.
  bool verify_keys = false;  // generate each kernel again on a cache hit, and raise if its text differs
  bool wide_indices = false;
  int candidate = -1;           // takes this one of those that fit, counting round and round
  bool short_segments = false;  // long loops are cut as often as they can be
  bool as_if_large = false;     // small tensors get the kernels of large ones
  int skipped_barrier = -1;     // each sanitized kernel lacks this one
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

  static void note_launch(const vulkan::Device& device, const vulkan::Pipeline& pipeline);
  // The most that a kernel has kept in memory for lack of registers, since the last call on this thread.
  static uint64_t take_scratch_bytes();

 private:
  Uncaptured now_;
};

uint64_t trial_launches();

}  // namespace torch_vk
