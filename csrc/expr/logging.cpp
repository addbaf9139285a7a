#include "expr/logging.h"

#include "expr/code.h"

namespace torch_vk {
namespace {

void log_call(const std::string& before, const char* function, LogKind kind, const auto&... arguments) {
  if (!code().signature.log_word) return;
  const auto text = [](const auto& it) {
    if constexpr (std::is_arithmetic_v<std::decay_t<decltype(it)>>) {
      return std::to_string(it);
    } else {
      return std::string(it);
    }
  };
  code().line(before + code().call(function, {text(static_cast<int>(kind)) + "u", text(arguments)...}) + ";");
}

// The digits of its name.
std::string number_of(const std::string& local) { return local.substr(1); }

}  // namespace

void log_tensor_access(LogKind kind, const std::string& address, size_t bytes, size_t alignment) {
  log_call("", "log_record", kind, bytes, alignment, address);
}

void log_shared_access(LogKind kind, const SharedName& array, const std::string& first, int count) {
  log_call("", "log_shared", kind, number_of(array.glsl), array.length, first, count);
}

void log_matrix_access(LogKind kind, const SharedName& array, const std::string& first, int pitch, int rows,
                       int count) {
  log_call("if (LANE == 0) ", "log_matrix", kind, number_of(array.glsl), array.length, first, pitch, rows,
           count);
}

void log_barrier(LogKind kind) {
  log_call("", "log_record", kind, 0, "__LINE__",
           kind == LogKind::kBarrier ? "uvec2(0u)" : "uvec2(SUBGROUP, 0u)");
}

}  // namespace torch_vk
