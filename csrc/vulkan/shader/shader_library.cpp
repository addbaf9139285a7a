#include "vulkan/shader/shader_library.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <set>
#include <stdexcept>

namespace torch_vk::vulkan {
namespace {

void for_each_line(std::string_view text, const auto& visit) {
  while (!text.empty()) {
    const size_t end = std::min(text.find('\n'), text.size() - 1) + 1;
    visit(text.substr(0, end));
    text.remove_prefix(end);
  }
}

// A definition starts in the first column, as `Type name(`.
std::map<std::string_view, std::string_view> index_functions() {
  std::map<std::string_view, std::string_view> files;
  for (const ShaderFile& file : shader_files()) {
    for_each_line(file.text, [&](std::string_view line) {
      const size_t open = line.find('(');
      const size_t space = line.rfind(' ', open);
      if (std::isalpha(line[0]) == 0 || open == line.npos || space == line.npos || line.find('=') < open)
        return;
      files.emplace(line.substr(space + 1, open - space - 1), file.path);
    });
  }
  return files;
}

void expand(std::string_view text, std::set<std::string_view>& included, std::string& out) {
  constexpr std::string_view kInclude = "#include \"";
  for_each_line(text, [&](std::string_view line) {
    if (!line.starts_with(kInclude)) {
      out += line;
      return;
    }
    line.remove_prefix(kInclude.size());
    const std::string_view path = line.substr(0, line.find('"'));
    const auto files = shader_files();
    const auto file = std::ranges::find(files, path, &ShaderFile::path);
    if (file == files.end()) throw std::logic_error("vk: no shader file " + std::string(path));
    if (included.insert(file->path).second) expand(file->text, included, out);
  });
}

}  // namespace

std::optional<std::string_view> file_defining(std::string_view function) {
  static const auto files = index_functions();
  const auto found = files.find(function);
  return found == files.end() ? std::nullopt : std::optional(found->second);
}

std::string assemble_shader(const Capabilities& capabilities, std::string_view source) {
  std::string out = "#version 460\n";
  const auto define = [&](const std::string& name, bool on) {
    out += "#define " + name + (on ? " 1\n" : " 0\n");
  };
  const Arithmetic& native = capabilities.native;
  define("NATIVE_FLOAT64", native.float64);
  define("NATIVE_INT64", native.int64);
  define("NATIVE_FLOAT16", native.float16);
  define("EXACT_DIVIDE_32", native.exact_divide_32);
  define("EXACT_DIVIDE_64", native.exact_divide_64);
  define("FUSED_FMA_32", native.fused_fma_32);
  define("FUSED_FMA_64", native.fused_fma_64);
  define("NARROW_STORAGE", capabilities.features.narrow_storage);
  define("NEEDS_PRECISE", native.needs_precise);
  define("WIDE_PRODUCT_IN_INT64", native.wide_product == WideProduct::kInInt64);
  define("WIDE_PRODUCT_IN_HALVES", native.wide_product == WideProduct::kInHalves);
  define("CUTS_LONG_LOOPS", capabilities.cuts_long_loops);
  if (capabilities.assumes_aligned_vectors) define("ASSUMES_ALIGNED_VECTORS", true);
  if (capabilities.stand_in != StandIn::kNone) define("STAND_IN", true);
  if (capabilities.stand_in == StandIn::kRdna3Rounding) define("ROUNDS_LIKE_RDNA3", true);
  std::set<std::string_view> included;
  expand(source, included, out);
  return out;
}

}  // namespace torch_vk::vulkan
