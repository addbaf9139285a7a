#include "vulkan/adapter/stand_ins.h"

#include "vulkan/base/settings.h"

namespace torch_vk::vulkan {

void apply_stand_in(Capabilities& capabilities) {
  const auto chosen = static_cast<StandIn>(
      choice_setting("TORCH_VK_STAND_IN", {"none", "rdna2", "rdna3", "rdna3_rounding", "xe2"}));
  if (chosen == StandIn::kNone) return;
  constexpr MatrixShape kAmds{16, 16, 16};
  constexpr MatrixUnits kRdna3{
      .subgroup_size = 32, .wide_subgroup_size = 64, .float16 = kAmds, .int8 = kAmds};
  constexpr MatrixUnits kXe2{.subgroup_size = 16, .float16 = {8, 16, 16}, .int8 = {8, 16, 32}};
  capabilities.stand_in = chosen;
  capabilities.slow_float64 = chosen != StandIn::kXe2;
  capabilities.features.packed_dot = chosen == StandIn::kRdna2;
  capabilities.features.cooperative_matrix = chosen != StandIn::kRdna2;
  capabilities.matrix_units = chosen == StandIn::kXe2 ? kXe2 : kRdna3;
}

}  // namespace torch_vk::vulkan
