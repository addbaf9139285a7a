#include "vulkan/adapter/adapters.h"

#include <gtest/gtest.h>

namespace torch_vk::vulkan {
namespace {

Adapter named(const char* name, DeviceType type, uint32_t version) {
  return {.capabilities = {.name = name, .type = type, .api_version = version}};
}

std::string ranked(std::vector<Adapter> found) {
  rank_adapters(found);
  std::string names;
  for (const Adapter& adapter : found) names += adapter.capabilities.name + " ";
  return names;
}

TEST(Adapters, DiscreteComesFirstAndSoftwareIsDropped) {
  EXPECT_EQ(
      ranked({named("software", DeviceType::kSoftware, 9), named("integrated", DeviceType::kIntegrated, 5),
              named("discrete", DeviceType::kDiscrete, 1)}),
      "discrete integrated ");
}

TEST(Adapters, AmongEqualsTheNewerDriverComesFirst) {
  EXPECT_EQ(ranked({named("old", DeviceType::kSoftware, 3), named("new", DeviceType::kSoftware, 4)}),
            "new old ");
}

}  // namespace
}  // namespace torch_vk::vulkan
