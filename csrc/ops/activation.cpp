// Activation functions and their gradients.
#include "launch/pointwise.h"

namespace torch_vk::activation_ops {

namespace meta = at::meta;

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  shared_kernels(m, {"relu", "relu_"});
  pointwise<meta::structured_threshold>(
      m, "threshold", kRealNumbers,
      [](Value x, Value kept, Value limit, Value other) { return select(x <= limit, other, kept); });
  pointwise<meta::structured_threshold_backward>(
      m, "threshold_backward", kRealNumbers,
      [](Value x, Value grad, Value limit) { return select(x <= limit, 0, grad); });
  pointwise<meta::structured_sigmoid_backward>(m, "sigmoid_backward", kInexact,
                                               [](Value grad, Value y) { return grad * conj((1 - y) * y); });
  pointwise<meta::structured_tanh_backward>(m, "tanh_backward", kInexact,
                                            [](Value grad, Value y) { return grad * conj(1 - y * y); });
}

}  // namespace torch_vk::activation_ops
