// Driver failures, injected at the Vulkan call boundary.
#include "device_fixture.h"

namespace torch_vk::vulkan {
namespace {

class FailureTest : public DeviceTest {
 protected:
  static void expect_loss(const std::function<void()>& call) {
    try {
      call();
      ADD_FAILURE() << "no error";
    } catch (const std::runtime_error& error) {
      EXPECT_NE(std::string(error.what()).find("the device was lost"), std::string::npos) << error.what();
    }
  }

  // Even once the driver answers normally again.
  void expect_latched_loss() {
    count(counter);
    expect_loss([&] { read(counter); });
    calls() = real;
    expect_loss([&] { read(counter); });
    expect_loss([&] { count(counter); });
    expect_loss([&] { device.allocate(4); });
  }

  const uint64_t counter = new_counter();
};

TEST_F(FailureTest, LossWhileSubmitting) {
  calls().vkQueueSubmit = [](auto...) { return VK_ERROR_DEVICE_LOST; };
  expect_latched_loss();
}

TEST_F(FailureTest, LossWhileWaiting) {
  calls().vkWaitSemaphores = [](auto...) { return VK_ERROR_DEVICE_LOST; };
  calls().vkGetSemaphoreCounterValue = [](auto...) { return VK_ERROR_DEVICE_LOST; };
  expect_latched_loss();
}

TEST_F(FailureTest, AFailedSubmissionNeverYieldsStaleData) {
  calls().vkQueueSubmit = [](auto...) { return VK_ERROR_OUT_OF_HOST_MEMORY; };
  expect_latched_loss();
}

TEST_F(FailureTest, WorkThatIsDroppedWithoutAWord) {
  calls().vkQueueSubmit = [](VkQueue queue, uint32_t, const VkSubmitInfo* info, VkFence fence) {
    VkSubmitInfo emptied = *info;
    emptied.commandBufferCount = 0;
    return real.vkQueueSubmit(queue, 1, &emptied, fence);
  };
  expect_latched_loss();
}

TEST_F(FailureTest, AFailedAllocationReleasesTheCacheAndRetries) {
  device.free(device.allocate(40 << 20));
  calls().vkAllocateMemory = [](auto...) {
    calls().vkAllocateMemory = real.vkAllocateMemory;
    return VK_ERROR_OUT_OF_DEVICE_MEMORY;
  };
  device.allocate(50 << 20);
  const MemoryStats stats = device.memory_stats();
  EXPECT_EQ(stats.retries, 1);
  EXPECT_EQ(stats.reserved_bytes.removed, 40 << 20);
}

TEST_F(FailureTest, TheDeviceWorksAfterRunningOutOfMemory) {
  calls().vkAllocateMemory = [](auto...) { return VK_ERROR_OUT_OF_DEVICE_MEMORY; };
  EXPECT_THROW(device.allocate(50 << 20), OutOfMemory);
  calls() = real;
  count(counter);
  EXPECT_EQ(read(counter), 1U);
}

}  // namespace
}  // namespace torch_vk::vulkan
