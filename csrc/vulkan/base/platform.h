// The only calls that differ between operating systems.
#pragma once

#include <filesystem>
#include <string>

namespace torch_vk::vulkan {

// Empty if it is not set. As a path, it keeps letters that Windows's code page lacks.
std::filesystem::path environment_variable(const char* name);

std::string in_utf8(const std::filesystem::path& path);

std::filesystem::path home_folder();

std::filesystem::path user_cache_folder();

// Whether it belongs to this user, and strangers cannot write to it.
bool is_private_folder(const std::filesystem::path& folder);

// From now on, a forked child of this process knows that it is one.
void watch_for_fork();

bool in_forked_child();

// Drivers hang in a forked child, so every way into them checks first.
void refuse_forked_child();

}  // namespace torch_vk::vulkan
