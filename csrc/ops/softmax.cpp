// Softmax and its logarithm, each in one launch.
#include "backend/registration.h"
#include "launch/reduce.h"

namespace torch_vk::softmax_ops {
namespace {

namespace meta = at::meta;

template <bool kLog>
void softmax(const at::Tensor& self, int64_t dim, bool /*half_to_float*/, const at::Tensor& out) {
  Rows rows(kLog ? "log_softmax" : "softmax", self, dim_set(dim, self.dim()));
  check_dtype(rows.name(), self.scalar_type(), kFloats);
  const Value x = rows.input(self);
  const Output y = rows.output(out);
  rows.run([&] {
    const Value peak = rows.fold({x.type(), maximum}, [&] { return Values{x}; })[0];
    const Value total = rows.sum(x.type(), [&] { return exp(x - peak); });
    const Value scale = kLog ? log(total) : 1 / total;
    rows.each([&] { y.store(kLog ? x - peak - scale : exp(x - peak) * scale); });
  });
}

template <bool kLog>
void softmax_backward(const at::Tensor& grad_output, const at::Tensor& output, int64_t dim,
                      ScalarType /*input_dtype*/, const at::Tensor& grad_input) {
  Rows rows(kLog ? "log_softmax_backward" : "softmax_backward", output, dim_set(dim, output.dim()));
  check_dtype(rows.name(), output.scalar_type(), kFloats);
  const Value y = rows.input(output);
  const Value grad = rows.input(grad_output);
  const Output result = rows.output(grad_input);
  rows.run([&] {
    const Value total = rows.sum(y.type(), [&] { return kLog ? grad : grad * y; });
    rows.each([&] { result.store(kLog ? grad - exp(y) * total : y * (grad - total)); });
  });
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  structured<meta::structured__softmax>(m, "_softmax", softmax<false>);
  structured<meta::structured__log_softmax>(m, "_log_softmax", softmax<true>);
  structured<meta::structured__softmax_backward_data>(m, "_softmax_backward_data", softmax_backward<false>);
  structured<meta::structured__log_softmax_backward_data>(m, "_log_softmax_backward_data",
                                                          softmax_backward<true>);
}

}  // namespace torch_vk::softmax_ops
