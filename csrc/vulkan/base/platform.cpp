#include "vulkan/base/platform.h"

#include <cstdlib>
#include <stdexcept>

#ifndef _WIN32
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>
#endif

namespace torch_vk::vulkan {
namespace {

bool forked = false;

std::filesystem::path folder_from(const char* variable, const std::filesystem::path& otherwise) {
  const std::filesystem::path value = environment_variable(variable);
  return value.empty() ? otherwise : value;
}

}  // namespace

std::filesystem::path environment_variable(const char* name) {
#ifdef _WIN32
  const wchar_t* const value = _wgetenv(std::filesystem::path(name).c_str());
#else
  const char* const value = std::getenv(name);
#endif
  return value != nullptr ? value : std::filesystem::path();
}

std::string in_utf8(const std::filesystem::path& path) {
  const std::u8string text = path.u8string();
  return {text.begin(), text.end()};
}

std::filesystem::path home_folder() { return folder_from("HOME", folder_from("USERPROFILE", ".")); }

std::filesystem::path user_cache_folder() {
#if defined(_WIN32)
  return folder_from("LOCALAPPDATA", home_folder());
#elif defined(__APPLE__)
  return home_folder() / "Library" / "Caches";
#else
  return folder_from("XDG_CACHE_HOME", home_folder() / ".cache");
#endif
}

bool is_private_folder(const std::filesystem::path& folder) {
#ifdef _WIN32
  std::error_code ignored;
  return std::filesystem::is_directory(folder, ignored);  // a profile's folders inherit its access list
#else
  struct stat status{};
  return stat(folder.c_str(), &status) == 0 && status.st_uid == geteuid() && (status.st_mode & S_IWOTH) == 0;
#endif
}

void watch_for_fork() {
#ifndef _WIN32
  pthread_atfork(nullptr, nullptr, [] { forked = true; });
#endif
}

bool in_forked_child() { return forked; }

void refuse_forked_child() {
  if (forked) {
    throw std::runtime_error(
        "vk cannot be used in a forked child of a process that has started Vulkan. "
        "Use the 'spawn' start method of multiprocessing.");
  }
}

}  // namespace torch_vk::vulkan
