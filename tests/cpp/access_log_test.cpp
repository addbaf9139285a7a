#include "vulkan/shader/access_log.h"

#include <gtest/gtest.h>

#include <vector>

namespace torch_vk::vulkan {
namespace {

using enum LogRecord::Kind;

LogRecord record(LogRecord::Kind kind, uint8_t thread, uint64_t place = 0, uint32_t detail = 4,
                 uint16_t count = 4) {
  return {.kind = kind, .thread = thread, .count = count, .detail = detail, .place = place};
}

bool finds(const char* words, const std::vector<LogRecord>& log) {
  const std::vector<Access> declared{{256, 272, false}, {512, 528, true}};
  return find_hazard(log, /*whole=*/true, 2, declared).value_or("nothing").find(words) != std::string::npos;
}

TEST(AccessLog, TensorAccessesStayAlignedAndWithinWhatWasDeclared) {
  EXPECT_TRUE(finds("nothing", {record(kRead, 0, 268), record(kWrite, 1, 512), record(kRead, 1, 524)}));
  EXPECT_TRUE(finds("a misaligned read", {record(kRead, 0, 260, 8, 8)}));
  EXPECT_TRUE(finds("a read outside", {record(kRead, 0, 268, 4, 8)}));
  EXPECT_TRUE(finds("a write outside", {record(kWrite, 0, 256)}));
  EXPECT_TRUE(finds("outside it", {record(kOutsideArray, 0)}));
}

TEST(AccessLog, AllThreadsMeetTheSameBarriers) {
  EXPECT_TRUE(finds("divergent", {record(kBarrier, 0)}));
  EXPECT_TRUE(finds("divergent", {record(kBarrier, 0, 0, 10), record(kBarrier, 1, 0, 20)}));
}

TEST(AccessLog, OnlyABarrierOfBothThreadsOrdersAWrite) {
  const auto around = [](LogRecord::Kind barrier, uint64_t second_subgroup) {
    return std::vector{record(kSharedWrite, 0), record(barrier, 0), record(barrier, 1, second_subgroup),
                       record(kSharedRead, 1, 3)};
  };
  EXPECT_TRUE(finds("nothing", around(kBarrier, 0)));
  EXPECT_TRUE(finds("nothing", around(kSubgroupBarrier, 0)));
  EXPECT_TRUE(finds("a race on v4[3]", around(kSubgroupBarrier, 1)));
  EXPECT_TRUE(finds("a race", {record(kSharedWrite, 0), record(kMatrixRead, 0)}));
  EXPECT_TRUE(finds("nothing", {record(kSharedWrite, 0), record(kSharedRead, 0), record(kSharedRead, 1, 4)}));
}

}  // namespace
}  // namespace torch_vk::vulkan
