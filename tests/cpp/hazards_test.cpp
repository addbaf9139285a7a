#include "vulkan/queue/hazards.h"

#include <gtest/gtest.h>

#include <random>

namespace torch_vk::vulkan {
namespace {

bool needs_barrier(Hazards& hazards, const std::vector<Access>& accesses) {
  return hazards.admit(accesses, /*is_copy=*/false) != Barrier::kNone;
}

TEST(Hazards, OnlyAWriteConflicts) {
  for (const bool first_writes : {false, true}) {
    for (const bool second_writes : {false, true}) {
      Hazards hazards;
      EXPECT_FALSE(needs_barrier(hazards, {{0, 64, first_writes}}));
      EXPECT_EQ(needs_barrier(hazards, {{32, 96, second_writes}}), first_writes || second_writes);
    }
  }
}

TEST(Hazards, RangesCountInWholeWords) {
  Hazards hazards;
  needs_barrier(hazards, {{0, 5, true}});
  EXPECT_FALSE(needs_barrier(hazards, {{8, 9, true}}));
  EXPECT_TRUE(needs_barrier(hazards, {{7, 8, true}}));
}

TEST(Hazards, ABarrierCoversAllThatCameBefore) {
  Hazards hazards;
  needs_barrier(hazards, {{0, 4, true}, {16, 20, true}});
  EXPECT_TRUE(needs_barrier(hazards, {{0, 4, false}}));
  EXPECT_FALSE(needs_barrier(hazards, {{16, 20, false}}));
  EXPECT_TRUE(needs_barrier(hazards, {{0, 4, true}}));
}

TEST(Hazards, OnlyCopiesBringAFullBarrier) {
  Hazards hazards;
  const auto write = [&](uint64_t place, bool is_copy) {
    const Access access{place, place + 4, true};
    return hazards.admit({&access, 1}, is_copy);
  };
  EXPECT_EQ(write(0, true), Barrier::kNone);
  EXPECT_EQ(write(0, false), Barrier::kFull);
  EXPECT_EQ(write(8, false), Barrier::kNone);
  EXPECT_EQ(write(0, false), Barrier::kBetweenKernels);
  EXPECT_EQ(write(8, true), Barrier::kFull);
  EXPECT_EQ(write(16, true), Barrier::kNone);
}

TEST(Hazards, NoWordIsEverSharedWithAWriterWithoutABarrier) {
  constexpr size_t kWords = 2000;
  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed)
  Hazards hazards;
  std::vector<int> since_barrier(kWords);  // 1 if read, 2 if written
  for (int command = 0; command < 20000; ++command) {
    const uint64_t begin = random() % (4 * kWords - 40);
    const Access access{begin, begin + 1 + random() % 40, random() % 8 == 0};
    if (needs_barrier(hazards, {access})) since_barrier.assign(kWords, 0);
    for (uint64_t word = access.begin / 4; word <= (access.end - 1) / 4; ++word) {
      ASSERT_LT(since_barrier[word], access.writes ? 1 : 2);
      since_barrier[word] = access.writes ? 2 : 1;
    }
  }
}

}  // namespace
}  // namespace torch_vk::vulkan
