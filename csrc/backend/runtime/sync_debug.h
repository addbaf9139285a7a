// torch.vk.set_sync_debug_mode: finds the lines of a program that wait for the device.
#pragma once

#include <c10/util/Exception.h>

#include <atomic>

namespace torch_vk {

enum class SyncDebugMode : uint8_t { kDefault, kWarn, kError };

inline std::atomic<SyncDebugMode> sync_debug_mode = SyncDebugMode::kDefault;

// Call before a wait that the program has asked for by reading.
inline void announce_wait() {
  constexpr auto kText = "called a synchronizing vk operation";
  const SyncDebugMode mode = sync_debug_mode;
  TORCH_CHECK(mode != SyncDebugMode::kError, kText);
  if (mode == SyncDebugMode::kWarn) {
    TORCH_WARN(kText);
  }
}

}  // namespace torch_vk
