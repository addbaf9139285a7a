#include "ops/quantized/widened_product.h"

#include "engines/matmul/matmul.h"

namespace torch_vk {

void multiply_widened(const at::Tensor& out, const at::Tensor& left, const at::Tensor& right,
                      const std::optional<at::Tensor>& scales, const std::optional<at::Tensor>& bias) {
  const Matrices factor =
      scales ? Matrices(PackedWeights("bytes", right.t(), right.size(0), scales->expand({1, right.size(1)})),
                        scales->scalar_type())
             : Matrices(right);
  Matmul matmul("mm", out.device(), left.scalar_type());
  const Array biases = matmul.reads(bias ? bias->expand(out.sizes()) : at::Tensor());
  matmul.run(left, factor, out, [&](Value /*batch*/, Value row, Value column, Value sum) {
    return biases.defined() ? sum + biases.load({row, column}) : sum;
  });
}

}  // namespace torch_vk
