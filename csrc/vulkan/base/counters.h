// What the host has spent on all devices since the process began.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

namespace torch_vk::vulkan {

struct TimedCount {
  std::atomic<uint64_t> count = 0;
  std::atomic<uint64_t> nanoseconds = 0;

  void add_since(std::chrono::steady_clock::time_point start) {
    ++count;
    nanoseconds += std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count();
  }
};

struct Counters {
  std::atomic<uint64_t> submissions = 0;
  TimedCount waits;
  TimedCount compilations;  // by the driver, and by shaderc unless the kernel was on disk
};

inline Counters counters;

}  // namespace torch_vk::vulkan
