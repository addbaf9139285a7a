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

TEST(Quirks, AmdsUnitsTake32LanesAndMayTry64) {
  Capabilities device{.matrix_units = {64, true}, .subgroup_sizes = {32, 64}};
  apply_device_quirks({0x1002, vk::DriverId::eMesaRadv, true}, device);
  EXPECT_EQ(device.matrix_units.subgroup_size, 32U);
  EXPECT_EQ(device.matrix_units.wide_subgroup_size, 64U);
}

TEST(Quirks, ApplesSubgroupsAreWiderThanMoltenVkGuesses) {
  for (const auto& [vendor, narrowest] : {std::pair(0x106BU, 32U), std::pair(0x8086U, 4U)}) {
    Capabilities device{.subgroup_sizes = {4, 8, 16, 32}};
    apply_device_quirks({vendor, vk::DriverId::eMoltenvk, false}, device);
    EXPECT_EQ(device.subgroup_sizes.front(), narrowest);
  }
}

TEST(Quirks, OnlyListedCardsAreSlowInFloat64) {
  const auto is_slow = [](uint32_t vendor, const char* name) {
    Capabilities device{.name = name, .subgroup_sizes = {32}};
    apply_device_quirks({vendor, vk::DriverId::eMesaRadv, true}, device);
    return device.slow_float64;
  };
  EXPECT_TRUE(is_slow(0x1002, "AMD Radeon RX 7900 XTX (RADV NAVI31)"));
  EXPECT_TRUE(is_slow(0x10DE, "NVIDIA GeForce RTX 4090"));
  EXPECT_FALSE(is_slow(0x10DE, "NVIDIA H100 80GB HBM3"));
  EXPECT_FALSE(is_slow(0x1002, "AMD Instinct MI300X"));
  EXPECT_FALSE(is_slow(0x1234, "A GPU of tomorrow"));
}

TEST(Quirks, IntelsDriverForWindows) {
  const Capabilities device = after_quirks({0x8086, vk::DriverId::eIntelProprietaryWindows, true}, 16);
  EXPECT_EQ(device.matrix_units.subgroup_size, 16U);
  EXPECT_FALSE(device.divides_doubles);
}

}  // namespace
}  // namespace torch_vk::vulkan
