// A device of the test's own, on which calls into Vulkan can be replaced.
#pragma once

#include <gtest/gtest.h>

#include <cstring>

#include "vulkan/base/api.h"
#include "vulkan/device.h"

namespace torch_vk::vulkan {

class DeviceTest : public testing::Test {
 protected:
  using Calls = std::remove_reference_t<decltype(VULKAN_HPP_DEFAULT_DISPATCHER)>;

  static Calls& calls() { return VULKAN_HPP_DEFAULT_DISPATCHER; }

  void SetUp() override { real = calls(); }
  void TearDown() override { calls() = real; }

  static void stop_the_clock() {
    calls().vkGetQueryPoolResults = [](VkDevice, VkQueryPool, uint32_t, uint32_t, size_t size, void* out,
                                       auto...) { return std::memset(out, 0, size), VK_SUCCESS; };
  }

  uint64_t new_counter() {
    const uint64_t address = device.allocate(4);
    device.upload(address, 4,
                  [](std::byte* mapped, uint64_t, uint64_t size) { std::memset(mapped, 0, size); });
    return address;
  }

  // Each workgroup adds one more than its number.
  void count(uint64_t counter, uint64_t groups = 1, double group_cost = 1) {
    const std::array<uint32_t, 2> arguments{static_cast<uint32_t>(counter),
                                            static_cast<uint32_t>(counter >> 32)};
    const Access access{counter, counter + 4, true};
    device.launch({counting, arguments, {&access, 1}, groups, group_cost});
  }

  uint32_t read(uint64_t counter) {
    uint32_t value = 0;
    device.download(counter, 4,
                    [&](std::byte* mapped, uint64_t, uint64_t size) { std::memcpy(&value, mapped, size); });
    return value;
  }

  static inline Calls real;
  Device device{0};
  const Pipeline* counting = device.pipeline("count", R"(
#define WORKGROUP_SIZE 1
#define ARGUMENT_WORDS 2
#define PUSHED_WORDS 2
#include "kernels/prelude.glsl"
#include "kernels/atomics.glsl"
void run() { atomic_add_4(uvec2(ARGUMENT(0), ARGUMENT(1)), uvec4(i32_group() + 1)); }
)");
};

}  // namespace torch_vk::vulkan
