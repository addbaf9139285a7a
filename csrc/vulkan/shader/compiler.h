#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace torch_vk::vulkan {

// SPIR-V for a whole GLSL translation unit, from the disk cache if it is there.
std::vector<uint32_t> compile_glsl(const std::string& name, const std::string& source);

// The same as text, for reflection. Throws std::invalid_argument with the compiler's message.
std::string disassemble_glsl(const std::string& name, const std::string& source);

}  // namespace torch_vk::vulkan
