// grouped_mm, whose offsets stay on the device.
#include <ATen/native/GroupedMMUtils.h>

#include "backend/operators/registration.h"
#include "engines/matmul/groups.h"

namespace torch_vk::grouped_mm_ops {
namespace {

at::Tensor grouped_mm(const at::Tensor& left, const at::Tensor& right, const std::optional<at::Tensor>& ends,
                      const std::optional<at::Tensor>& bias, std::optional<ScalarType> dtype) {
  constexpr auto kName = "grouped_mm";
  const ScalarType type = left.scalar_type();
  TORCH_CHECK(type == c10::kFloat || type == c10::kHalf || type == c10::kBFloat16, kName,
              ": expected float32, float16 or bfloat16, but got ", type);
  TORCH_CHECK(right.scalar_type() == type && dtype.value_or(type) == type, kName,
              ": both factors and the result must have one dtype");
  const auto is_matrices = [](const at::Tensor& it) { return it.dim() == 2 || it.dim() == 3; };
  TORCH_CHECK(is_matrices(left) && is_matrices(right) &&
                  (left.dim() + right.dim() == 4 || left.size(-1) == right.size(-2)),
              kName, ": cannot multiply shapes ", left.sizes(), " and ", right.sizes());
  TORCH_CHECK(ends.has_value() == (left.dim() == 2 || right.dim() == 2), kName,
              ": offsets are needed if a factor has two dims, and only then");
  TORCH_CHECK(!ends || (ends->dim() == 1 && ends->scalar_type() == c10::kInt), kName,
              ": expected a vector of int32 offsets");
  TORCH_CHECK(!bias, kName, ": a bias is not supported");
  at::Tensor out = at::native::create_grouped_gemm_output_tensor(left, right, ends, type);
  if (!ends) return at::bmm_out(out, left, right);
  if (right.dim() == 3) {
    multiply_row_groups(kName, left, right, *ends, out);
  } else if (left.dim() == 3) {
    multiply_row_groups(kName, right.t(), left.mT(), *ends, out.t());
  } else {
    multiply_term_groups(kName, left, right, *ends, out);
  }
  return out;
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) { m.impl("_grouped_mm", grouped_mm); }

}  // namespace torch_vk::grouped_mm_ops
