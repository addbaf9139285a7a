#include "vulkan/queue/queue.h"

#include <map>
#include <ranges>
#include <thread>

#include "device_fixture.h"
#include "vulkan/memory/staging.h"

namespace torch_vk::vulkan {
namespace {

using QueueTest = DeviceTest;

int observed = 0;

constexpr Interrupts kAlways{[] { return true; }, [] { throw std::domain_error("interrupted"); }};

TEST_F(QueueTest, LaunchesAreBatchedAndNeverWait) {
  const uint64_t counter = new_counter();
  observed = 0;
  calls().vkQueueSubmit = [](auto... arguments) { return ++observed, real.vkQueueSubmit(arguments...); };
  calls().vkWaitSemaphores = [](auto...) { return ADD_FAILURE() << "waited", VK_SUCCESS; };
  for (int i = 0; i < 1000; ++i) count(counter);
  EXPECT_LE(observed, 6);
  calls() = real;
  EXPECT_EQ(read(counter), 1000U);
}

TEST_F(QueueTest, BarriersComeOnlyBetweenConflicts) {
  const std::array counters{new_counter(), new_counter(), new_counter()};
  device.flush();
  observed = 0;
  calls().vkCmdPipelineBarrier = [](auto... arguments) {
    ++observed, real.vkCmdPipelineBarrier(arguments...);
  };
  for (const uint64_t counter : counters) count(counter);
  EXPECT_EQ(observed, 0);
  count(counters[1]);
  EXPECT_EQ(observed, 1);
}

TEST_F(QueueTest, ALongLaunchIsSplitAcrossSubmissionsWithNoBarrierBetweenItsPieces) {
  const uint64_t counter = new_counter();
  device.flush();
  static int barriers = 0;
  observed = 0;
  calls().vkQueueSubmit = [](auto... arguments) { return ++observed, real.vkQueueSubmit(arguments...); };
  calls().vkCmdPipelineBarrier = [](VkCommandBuffer commands, VkPipelineStageFlags before,
                                    VkPipelineStageFlags after, auto... rest) {
    barriers += (after & VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT) != 0 ? 1 : 0;
    real.vkCmdPipelineBarrier(commands, before, after, rest...);
  };
  stop_the_clock();
  count(counter, 1000, device.capabilities().watchdog.budget / 10);
  EXPECT_EQ(observed, 100);
  EXPECT_EQ(barriers, 1);
  EXPECT_EQ(read(counter), 1000U * 1001 / 2);
}

TEST_F(QueueTest, AKernelThatProvesFastGetsLargerPieces) {
  const uint64_t counter = new_counter();
  const double cost = device.capabilities().watchdog.budget / 10;
  for (int round = 0; round < 8; ++round) count(counter, 200, cost), read(counter);
  observed = 0;
  calls().vkCmdDispatch = [](auto... arguments) { ++observed, real.vkCmdDispatch(arguments...); };
  count(counter, 1000, cost);
  EXPECT_LT(observed, 50);
}

TEST_F(QueueTest, UploadsDoNotWaitForEarlierWork) {
  constexpr uint64_t kSize = 40 << 20;
  Context context(adapters().usable[0], {});
  const Buffer target(context, kSize, Placement::kDownload);
  Queue queue(context);
  Staging staging(context, queue);
  calls().vkGetSemaphoreCounterValue = [](VkDevice, VkSemaphore, uint64_t* value) {
    return *value = 0, VK_SUCCESS;
  };
  calls().vkWaitSemaphores = [](auto...) { return VK_ERROR_DEVICE_LOST; };
  staging.upload({&target, 0}, kSize, [](std::byte* mapped, uint64_t offset, uint64_t size) {
    std::memset(mapped, static_cast<int>(offset >> 22), size);
  });
  calls() = real;
  queue.wait(queue.flush());
  for (uint64_t offset = 0; offset < kSize; offset += 4 << 20)
    EXPECT_EQ(target.mapped()[offset], std::byte(offset >> 22));
}

TEST_F(QueueTest, MoreWorkgroupsThanOneDispatchTakes) {
  const uint64_t counter = new_counter();
  count(counter, 70'000);
  EXPECT_EQ(read(counter), 70'000ULL * 70'001 / 2);
}

TEST_F(QueueTest, ThreadsShareTheQueueAndTheAllocator) {
  std::array<std::jthread, 4> threads;
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (uint32_t round = 0; round < 40; ++round) {
        const uint64_t counter = new_counter();
        for (uint32_t i = 0; i < round; ++i) count(counter);
        EXPECT_EQ(read(counter), round);
        device.free(counter);
        if (round % 10 == 0) device.release_cached();
      }
    });
  }
}

TEST_F(QueueTest, AnInterruptEndsAWaitAndLosesNothing) {
  const uint64_t counter = new_counter();
  count(counter);
  calls().vkWaitSemaphores = [](auto...) { return VK_TIMEOUT; };
  Device::set_interrupts(&kAlways);
  EXPECT_THROW(read(counter), std::domain_error);
  Device::set_interrupts(nullptr);
  calls() = real;
  EXPECT_EQ(read(counter), 1U);
}

TEST_F(QueueTest, AnInterruptEndsALaunchWhoseWaitsAreAllShort) {
  const uint64_t counter = new_counter();
  // The device seems to stay behind, so the host has to wait before each piece.
  calls().vkGetSemaphoreCounterValue = [](VkDevice, VkSemaphore, uint64_t* value) {
    return *value = 0, VK_SUCCESS;
  };
  calls().vkWaitSemaphores = [](VkDevice handle, const VkSemaphoreWaitInfo* info, uint64_t /*timeout*/) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    return real.vkWaitSemaphores(handle, info, UINT64_MAX);
  };
  Device::set_interrupts(&kAlways);
  EXPECT_THROW(count(counter, 1000, device.capabilities().watchdog.budget), std::domain_error);
  Device::set_interrupts(nullptr);
  calls() = real;
  device.wait(device.flush());
  const std::optional<Fault> fault = device.take_fault(kNoAuthor, {counter, counter + 4, false});
  EXPECT_EQ(fault.value_or(Fault{}).kind, static_cast<uint32_t>(FaultKind::kInterrupted));
}

TEST_F(QueueTest, AnInterruptLetsAShorterLaunchFinish) {
  const uint64_t counter = new_counter();
  calls().vkGetSemaphoreCounterValue = [](VkDevice, VkSemaphore, uint64_t* value) {
    return *value = 0, VK_SUCCESS;
  };
  Device::set_interrupts(&kAlways);
  EXPECT_NO_THROW(count(counter, 50, device.capabilities().watchdog.budget));
  Device::set_interrupts(nullptr);
  calls() = real;
  EXPECT_EQ(read(counter), 50U * 51 / 2);
}

TEST_F(QueueTest, BatchesDoubleInLengthUntilTheHostWaits) {
  Context context(adapters().usable[0], {});
  context.capabilities.batching = {2, 8, 1};
  const Buffer buffer(context, 8, Placement::kUpload);
  Queue queue(context);
  const auto batch_lengths = [&](int commands) {
    std::map<uint64_t, int> lengths;
    for (int i = 0; i < commands; ++i) ++lengths[queue.copy({&buffer, 0}, {&buffer, 4}, 4)];
    queue.wait(queue.flush());
    const auto values = std::views::values(lengths);
    return std::vector(values.begin(), values.end());
  };
  EXPECT_EQ(batch_lengths(23), (std::vector{2, 4, 8, 8, 1}));
  EXPECT_EQ(batch_lengths(3), (std::vector{2, 1}));
}

TEST_F(QueueTest, AShortWaitPollsInsteadOfSleeping) {
  Context context(adapters().usable[0], {});
  context.capabilities.poll_microseconds = UINT32_MAX;
  const Buffer buffer(context, 8, Placement::kUpload);
  Queue queue(context);
  calls().vkWaitSemaphores = [](auto...) { return ADD_FAILURE() << "waited", VK_SUCCESS; };
  const uint64_t batch = queue.copy({&buffer, 0}, {&buffer, 4}, 4);
  queue.wait(batch);
  EXPECT_TRUE(queue.is_done(batch));
}

}  // namespace
}  // namespace torch_vk::vulkan
