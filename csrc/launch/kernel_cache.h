// From a launch's key to its kernel. A hit builds no string and allocates nothing.
#pragma once

#include <c10/core/Device.h>

#include "expr/code.h"
#include "vulkan/device.h"

namespace torch_vk {

struct Kernel {
  const vulkan::Pipeline* pipeline;
  double cost;  // for one thread
};

const Kernel& find_kernel(c10::Device device, c10::ArrayRef<uint64_t> key, const Signature& signature,
                          c10::function_ref<void()> formula, c10::function_ref<std::string()> name);

}  // namespace torch_vk
