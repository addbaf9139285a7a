// The TORCH_VK_* environment variables. Case and spaces do not matter, and empty means unset.
#pragma once

#include <filesystem>
#include <initializer_list>
#include <optional>
#include <string_view>

#include "vulkan/base/capabilities.h"

namespace torch_vk::vulkan {

// The position of the variable's value among `choices`; the first is the default.
size_t choice_setting(const char* variable, std::initializer_list<std::string_view> choices);

bool flag_setting(const char* variable, bool when_unset);

std::optional<std::filesystem::path> path_setting(const char* variable);

// `features` without those that TORCH_VK_DISABLE names.
Features without_disabled(Features features);

}  // namespace torch_vk::vulkan
