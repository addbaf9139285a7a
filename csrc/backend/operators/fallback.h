// Runs on the CPU what has no kernel on the device, and counts it.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <map>
#include <string>

namespace torch_vk {

std::map<std::string, int64_t> fallback_counts();

// A boxed kernel, also for operators whose default kernel would only raise.
void run_on_cpu(const c10::OperatorHandle& op, torch::jit::Stack* stack);

}  // namespace torch_vk
