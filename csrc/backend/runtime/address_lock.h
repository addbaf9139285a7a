// A queue's own thread moves a storage to shared memory, while the program may be using it.
#pragma once

#include <atomic>
#include <thread>

namespace torch_vk {

// While one lives, no storage moves. It spans from taking an address to queueing the work. They may nest.
class AddressesInUse {
 public:
  AddressesInUse() {
    if (users_.fetch_add(1) >= 0) return;
    while (users_ < 0) std::this_thread::yield();
  }
  AddressesInUse(const AddressesInUse& /*other*/) : AddressesInUse() {}
  AddressesInUse& operator=(const AddressesInUse&) = default;
  ~AddressesInUse() { --users_; }

 private:
  friend class MovingStorage;
  static inline std::atomic<int> users_ = 0;
};

// Waits for a moment when no address is in use, and keeps it so.
class MovingStorage {
 public:
  MovingStorage() {
    for (int none = 0; !AddressesInUse::users_.compare_exchange_weak(none, -kMostUsers); none = 0)
      std::this_thread::yield();
  }
  MovingStorage(const MovingStorage&) = delete;
  MovingStorage& operator=(const MovingStorage&) = delete;
  ~MovingStorage() { AddressesInUse::users_ += kMostUsers; }

 private:
  static constexpr int kMostUsers = 1 << 30;
};

}  // namespace torch_vk
