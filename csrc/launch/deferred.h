// Work that a thread has put off in order to launch it together.
#pragma once

#include <utility>

namespace torch_vk {

class DeferredWork {
 public:
  // Does this thread's work, if there is any. Launches, copies and reads call it, so none overtakes it.
  static void settle() {
    if (pending_ != nullptr) std::exchange(pending_, nullptr)->run();
  }

 protected:
  ~DeferredWork() = default;

  void put_off() { pending_ = this; }
  virtual void run() = 0;

 private:
  static inline thread_local DeferredWork* pending_ = nullptr;
};

}  // namespace torch_vk
