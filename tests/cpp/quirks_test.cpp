#include "vulkan/adapter/quirks.h"

#include <gtest/gtest.h>

namespace torch_vk::vulkan {
namespace {

Capabilities after_quirks(const Maker& maker, uint32_t narrowest_subgroup) {
  Capabilities device{.features = {.cooperative_matrix = true},
                      .matrix_units = {32, true},
                      .subgroup_sizes = {narrowest_subgroup}};
  apply_device_quirks(maker, device);
  return device;
}

TEST(Quirks, MatrixUnitsAreLeftOffWhereTheyAreSlowOrFeigned) {
  using enum vk::DriverId;
  EXPECT_FALSE(after_quirks({0x8086, eIntelOpenSourceMESA, true}, 8).features.cooperative_matrix);
  EXPECT_TRUE(after_quirks({0x8086, eIntelOpenSourceMESA, true}, 16).features.cooperative_matrix);
  EXPECT_FALSE(after_quirks({0x1002, eAmdProprietary, false}, 32).features.cooperative_matrix);
  EXPECT_TRUE(after_quirks({0x1002, eAmdProprietary, true}, 32).features.cooperative_matrix);
  EXPECT_TRUE(after_quirks({0x1002, eMesaRadv, false}, 32).features.cooperative_matrix);
}

TEST(Quirks, IntelsDriverForWindows) {
  const Capabilities device = after_quirks({0x8086, vk::DriverId::eIntelProprietaryWindows, true}, 16);
  EXPECT_EQ(device.matrix_units.subgroup_size, 16U);
  EXPECT_FALSE(device.divides_doubles);
}

}  // namespace
}  // namespace torch_vk::vulkan
