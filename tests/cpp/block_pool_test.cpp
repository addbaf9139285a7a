#include "vulkan/memory/block_pool.h"

#include <gtest/gtest.h>

#include <random>

namespace torch_vk::vulkan {
namespace {

TEST(BlockPool, TakesTheSmallestBlockThatFits) {
  BlockPool pool;
  pool.add_segment(1000, 800);
  pool.add_segment(5000, 200);
  EXPECT_EQ(pool.take(150), 5000U);
  EXPECT_EQ(pool.take(150), 1000U);
  EXPECT_EQ(pool.take(700), std::nullopt);
}

TEST(BlockPool, AdjacentSegmentsNeverMerge) {
  BlockPool pool;
  for (const uint64_t address : {0, 100, 200}) pool.add_segment(address, 100);
  for (int i = 0; i < 3; ++i) pool.take(100);
  for (const uint64_t address : {0, 200, 100}) pool.give_back(address, 100);
  EXPECT_EQ(pool.take(101), std::nullopt);
}

TEST(BlockPool, BlocksNeverOverlapAndAllMergeBack) {
  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed)
  BlockPool pool;
  pool.add_segment(0, 1 << 16);
  std::map<uint64_t, uint64_t> taken;
  for (int step = 0; step < 20000; ++step) {
    const uint64_t size = 1 + random() % 2000;
    if (const auto address = random() % 2 == 0 ? pool.take(size) : std::nullopt) {
      const auto above = taken.lower_bound(*address);
      ASSERT_LE(*address + size, above == taken.end() ? 1 << 16 : above->first);
      ASSERT_TRUE(above == taken.begin() || std::prev(above)->first + std::prev(above)->second <= *address);
      taken.emplace(*address, size);
    } else if (const auto victim = taken.lower_bound(random() % (1 << 16)); victim != taken.end()) {
      pool.give_back(victim->first, victim->second);
      taken.erase(victim);
    }
  }
  EXPECT_TRUE(pool.drop_free_segments().empty());
  for (const auto& [address, size] : taken) pool.give_back(address, size);
  EXPECT_EQ(pool.drop_free_segments(), std::vector<uint64_t>{0});
  EXPECT_EQ(pool.reserved(), 0U);
}

}  // namespace
}  // namespace torch_vk::vulkan
