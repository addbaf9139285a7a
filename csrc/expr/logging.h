// With TORCH_VK_SANITIZE, a kernel logs each access and barrier. Otherwise these emit nothing.
#pragma once

#include "expr/value.h"
#include "vulkan/shader/access_log.h"

namespace torch_vk {

using LogKind = vulkan::LogRecord::Kind;

constexpr uint32_t kLogLength = 1 << 22;  // records; the rest of a longer launch goes unchecked

// An array in workgroup memory.
struct SharedName {
  std::string glsl;
  int64_t length;
};

void log_tensor_access(LogKind kind, const std::string& address, size_t bytes, size_t alignment);
void log_shared_access(LogKind kind, const SharedName& array, const std::string& first, int count = 1);
// A subgroup's load or store of so many rows.
void log_matrix_access(LogKind kind, const SharedName& array, const std::string& first, int pitch, int rows,
                       int count);
void log_barrier(LogKind kind);

}  // namespace torch_vk
