// Which thread answers for the work that is being queued.
#pragma once

#include "vulkan/base/errors.h"

namespace torch_vk {

// This one, or within a backward pass the one that started it.
vulkan::Author current_author();

}  // namespace torch_vk
