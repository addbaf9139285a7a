// Storages that pass between processes.
#pragma once

#include <c10/core/Storage.h>

#include "vulkan/base/shared_handle.h"

namespace torch_vk {

bool is_shared(const c10::Storage& storage);

// Moves it to memory that other processes can use. False if the driver has none, or the storage is empty.
bool share(const c10::Storage& storage);

vulkan::SharedHandle export_storage(const c10::Storage& shared);
c10::Storage import_storage(c10::DeviceIndex index, const vulkan::SharedHandle& handle, size_t bytes);

// For one of which another process holds a copy: from now on a write raises.
void forbid_writes(const c10::Storage& storage);

}  // namespace torch_vk
