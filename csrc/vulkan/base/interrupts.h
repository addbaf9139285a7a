#pragma once

namespace torch_vk::vulkan {

// How a wait learns of Ctrl-C. Neither function may run the program's code, as an operator is under way.
struct Interrupts {
  bool (*is_pending)();
  void (*deliver)();  // throws
};

// Only a wait that holds no lock may be interruptible, because the check takes Python's.
enum class Interruptible : bool { kNo, kYes };

}  // namespace torch_vk::vulkan
