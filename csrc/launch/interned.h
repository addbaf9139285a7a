#pragma once

#include <string_view>

namespace torch_vk {

// Equal texts get one address, for ever. It can then name a launch, or be part of its key.
const char* interned(std::string_view text);

}  // namespace torch_vk
