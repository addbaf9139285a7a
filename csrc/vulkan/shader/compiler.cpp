#include "vulkan/shader/compiler.h"

#include <fstream>
#include <shaderc/shaderc.hpp>
#include <stdexcept>

#include "vulkan/base/disk_cache.h"
#include "vulkan/base/platform.h"
#include "vulkan/base/settings.h"

#if __has_include(<glslang/build_info.h>)
#include <glslang/build_info.h>
#endif

namespace torch_vk::vulkan {
namespace {

void dump(const std::string& file_name, std::string_view contents) {
  static const auto folder = path_setting("TORCH_VK_DUMP");
  if (!folder) return;
  std::error_code ignored;
  std::filesystem::create_directories(*folder, ignored);
  if (!(std::ofstream(*folder / file_name, std::ios::binary) << contents)) {
    throw std::runtime_error("TORCH_VK_DUMP: cannot write to " + in_utf8(*folder));
  }
}

// shaderc does not tell its own version, so this is the nearest: its SPIR-V's, and its front end's at build
// time.
std::string compiler_version() {
  unsigned version = 0;
  unsigned revision = 0;
  shaderc_get_spv_version(&version, &revision);
  std::string text = std::to_string(version) + "." + std::to_string(revision);
#ifdef GLSLANG_VERSION_MAJOR
  for (const int part : {GLSLANG_VERSION_MAJOR, GLSLANG_VERSION_MINOR, GLSLANG_VERSION_PATCH})
    text += " " + std::to_string(part);
#endif
  return text;
}

const shaderc::Compiler& compiler() {
  static const auto* const instance = new shaderc::Compiler();
  return *instance;
}

// No optimisation: every driver does its own, and doing it twice costs seconds on emulated code.
shaderc::CompileOptions options() {
  shaderc::CompileOptions chosen;
  chosen.SetTargetEnvironment(shaderc_target_env_vulkan, shaderc_env_version_vulkan_1_2);
  return chosen;
}

std::vector<uint32_t> run_shaderc(const std::string& name, const std::string& source) {
  const auto result = compiler().CompileGlslToSpv(source, shaderc_compute_shader, name.c_str(), options());
  if (result.GetCompilationStatus() != shaderc_compilation_status_success) {
    throw std::runtime_error("vk: a kernel did not compile (set TORCH_VK_DUMP to see it): " +
                             result.GetErrorMessage());
  }
  return {result.begin(), result.end()};
}

}  // namespace

std::string disassemble_glsl(const std::string& name, const std::string& source) {
  const auto result =
      compiler().CompileGlslToSpvAssembly(source, shaderc_compute_shader, name.c_str(), options());
  if (result.GetCompilationStatus() != shaderc_compilation_status_success)
    throw std::invalid_argument(result.GetErrorMessage());
  return {result.begin(), result.end()};
}

std::vector<uint32_t> compile_glsl(const std::string& name, const std::string& source) {
  const std::string stem = name + "-" + digest(source).substr(0, 8);
  dump(stem + ".glsl", source);
  const std::string key = compiler_version() + "\n" + source;
  auto spirv = DiskCache::standard().load(key);
  if (!spirv) {
    spirv = run_shaderc(stem, source);
    DiskCache::standard().store(key, *spirv);
  }
  dump(stem + ".spv", {reinterpret_cast<const char*>(spirv->data()), spirv->size() * 4});
  return *std::move(spirv);
}

}  // namespace torch_vk::vulkan
