// The texts of the faults that kernels report by number.
#pragma once

#include <cstdint>
#include <string>

namespace torch_vk::vulkan {

// The number depends on the text alone, so cached kernels stay valid.
uint32_t register_fault_message(const std::string& message);
std::string fault_message(uint32_t id);

}  // namespace torch_vk::vulkan
