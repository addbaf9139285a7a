// The files of shaders/, embedded at build time.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "vulkan/base/capabilities.h"

namespace torch_vk::vulkan {

struct ShaderFile {
  std::string_view path;
  std::string_view text;
};

// Defined in the source that cmake/embed_shaders.cmake writes.
std::span<const ShaderFile> shader_files();

// The path of the file that defines this GLSL function.
std::optional<std::string_view> file_defining(std::string_view function);

// A whole translation unit: the device's capabilities as macros, then `source` with each
// `#include "path"` line replaced by that file the first time that it is named.
std::string assemble_shader(const Capabilities& capabilities, std::string_view source);

}  // namespace torch_vk::vulkan
