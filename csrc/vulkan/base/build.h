#pragma once

#include <string_view>

namespace torch_vk::vulkan {

// Of all the sources. Defined in the file that cmake/digest_sources.cmake writes.
std::string_view build_digest();

}  // namespace torch_vk::vulkan
