#include "vulkan/adapter/matrix_units.h"

namespace torch_vk::vulkan {

MatrixUnits probe_matrix_units([[maybe_unused]] const Adapter& adapter, [[maybe_unused]] bool with_bfloat16) {
  MatrixUnits units;
#ifdef VK_KHR_cooperative_matrix
  using Type = vk::ComponentTypeKHR;
  vk::PhysicalDeviceCooperativeMatrixPropertiesKHR matrix;
  vk::PhysicalDeviceVulkan11Properties v11{.pNext = &matrix};
  vk::PhysicalDeviceProperties2 all{.pNext = &v11};
  adapter.handle.getProperties2(&all);
  if (!(matrix.cooperativeMatrixSupportedStages & vk::ShaderStageFlagBits::eCompute)) return units;
  units.subgroup_size = v11.subgroupSize;

  for (const auto& offer : adapter.handle.getCooperativeMatrixPropertiesKHR()) {
    const auto consider = [&](MatrixShape& best, Type factor, Type sum) {
      const bool matches = offer.AType == factor && offer.BType == factor && offer.CType == sum &&
                           offer.ResultType == sum && offer.scope == vk::ScopeKHR::eSubgroup &&
                           offer.saturatingAccumulation == 0;
      const auto volume = offer.MSize * offer.NSize * offer.KSize;
      if (matches && volume > best.rows * best.columns * best.depth) {
        best = {offer.MSize, offer.NSize, offer.KSize};
      }
    };
    consider(units.float16, Type::eFloat16, Type::eFloat32);
    consider(units.int8, Type::eSint8, Type::eSint32);
#ifdef VK_KHR_shader_bfloat16
    if (with_bfloat16) consider(units.bfloat16, Type::eBfloat16, Type::eFloat32);
#endif
  }
#endif
  return units;
}

}  // namespace torch_vk::vulkan
