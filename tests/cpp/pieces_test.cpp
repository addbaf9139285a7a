#include "vulkan/queue/pieces.h"

#include <gtest/gtest.h>

namespace torch_vk::vulkan {
namespace {

const Watchdog kWatchdog{.budget = 1000};

std::vector<uint64_t> pieces_of(uint64_t groups, double group_cost) {
  const Capabilities device{.max_groups = 65535, .watchdog = kWatchdog};
  std::vector<uint64_t> pieces;
  for (; groups > 0; groups -= pieces.back()) pieces.push_back(next_piece(device, groups, group_cost));
  return pieces;
}

TEST(Pieces, TheyAreEvenAndWithinTheBudget) {
  EXPECT_EQ(pieces_of(1000, 1), (std::vector<uint64_t>{1000}));
  EXPECT_EQ(pieces_of(1002, 1), (std::vector<uint64_t>{501, 501}));
  EXPECT_EQ(pieces_of(70000, 0), (std::vector<uint64_t>{65535, 4465}));
}

TEST(Pieces, TheyStretchToFillTheDeviceButNoFurtherThanIsSafe) {
  EXPECT_EQ(pieces_of(260, 20), (std::vector<uint64_t>{130, 130}));
  EXPECT_EQ(pieces_of(120, 100), (std::vector<uint64_t>{40, 40, 40}));
  EXPECT_EQ(pieces_of(2, 1e6), (std::vector<uint64_t>{1, 1}));
}

TEST(Pieces, SpeedFallsAtOnceAndRisesBySteps) {
  EXPECT_DOUBLE_EQ(next_speedup(kWatchdog, 8, 1000, 0.2), 0.5);
  EXPECT_DOUBLE_EQ(next_speedup(kWatchdog, 1, 1000, 1e-6), 4);
  EXPECT_DOUBLE_EQ(next_speedup(kWatchdog, 8, 1000, 1e-6), kWatchdog.most_speedup);
  EXPECT_DOUBLE_EQ(next_speedup(kWatchdog, 1, 1000, 0), 1);
}

}  // namespace
}  // namespace torch_vk::vulkan
