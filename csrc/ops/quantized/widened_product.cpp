#include "ops/quantized/widened_product.h"

#include "engines/matmul/decoder.h"
#include "engines/matmul/matmul.h"

namespace torch_vk {
namespace widened_product_ops {
namespace {

// Bytes that a decoder cannot load as they lie are copied, but stay bytes.
Matrices scaled_factor(const at::Tensor& right, const at::Tensor& scales) {
  constexpr int64_t kWhole = matmul::Decoder::kCodesInWord;
  TORCH_INTERNAL_ASSERT(right.itemsize() == 1 && right.size(0) % kWhole == 0);
  const at::Tensor rows = right.t();
  const bool fits = rows.is_contiguous() && rows.storage_offset() % kWhole == 0;
  return Matrices::scaled(fits ? rows : rows.clone(c10::MemoryFormat::Contiguous),
                          scales.expand({1, right.size(1)}).squeeze(0));
}

}  // namespace
}  // namespace widened_product_ops

void multiply_widened(const at::Tensor& out, const at::Tensor& left, const at::Tensor& right,
                      const std::optional<at::Tensor>& scales, const std::optional<at::Tensor>& bias) {
  const Matrices factor = scales ? widened_product_ops::scaled_factor(right, *scales) : Matrices(right);
  Matmul matmul("mm", out.device(), left.scalar_type());
  const Array biases = matmul.reads(bias ? bias->expand(out.sizes()) : at::Tensor());
  matmul.run(left, factor, out, [&](Value /*batch*/, Value row, Value column, Value sum) {
    return biases.defined() ? sum + biases.load({row, column}) : sum;
  });
}

}  // namespace torch_vk
