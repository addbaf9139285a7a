// Storages that were copied to or from another process, where the CPU and CUDA would have shared them.
#pragma once

#include <c10/core/Storage.h>

namespace torch_vk {

// A write never reaches the other process. From now on one raises if `promised`, and otherwise warns.
void watch_process_copy(const c10::Storage& storage, bool promised);

// Call before each write.
void check_process_copy(const c10::Storage& storage);

}  // namespace torch_vk
