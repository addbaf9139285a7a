// Host memory for pin_memory(). Transfers stage all host memory alike, so this is ordinary memory
// that is only remembered as pinned.
#pragma once

#include <c10/core/Allocator.h>

namespace torch_vk {

c10::Allocator* pinned_allocator();

bool is_pinned(const void* data);

}  // namespace torch_vk
