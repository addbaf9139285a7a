// Host memory for pin_memory(), which the current device's copies reach directly. Where it has none to give,
// this is ordinary memory that is only remembered as pinned, and transfers stage it.
#pragma once

#include <c10/core/Allocator.h>
#include <c10/core/Storage.h>

namespace torch_vk {

c10::Allocator* pinned_allocator();

// Off while a program that may never use the device pins memory.
inline thread_local bool pinning_starts_device = true;

bool is_pinned(const void* data);

// Until the host may read, or write, a storage that copies on a side stream may be using.
void await_copies(const c10::Storage& host, bool writes);

}  // namespace torch_vk
