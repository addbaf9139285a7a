// The steps of nn.SyncBatchNorm between its collectives. PyTorch has no CPU kernels for them.
#include <ATen/OpMathType.h>

#include "backend/operators/registration.h"

namespace torch_vk::sync_batch_norm_ops {
namespace {

using at::Tensor;
using Optional = const std::optional<Tensor>&;

bool given(Optional tensor) { return tensor && tensor->defined(); }

// An input of shape (batch, channels, ...), in the dtype that it is computed in.
class Channels {
 public:
  Channels(const char* name, const Tensor& input) : name_(name) {
    TORCH_CHECK(input.dim() >= 2 && input.is_floating_point(), name,
                ": expected a floating-point input with at least 2 dimensions");
    values = input.to(at::toOpMathType(input.scalar_type()));
    other_dims.push_back(0);
    for (int64_t dim = 2; dim < input.dim(); ++dim) other_dims.push_back(dim);
  }

  // One number for each channel, shaped to broadcast against the input.
  Tensor spread(const Tensor& vector) const {
    TORCH_CHECK(vector.numel() == values.size(1), name_, ": expected ", values.size(1),
                " values, one for each channel, but got ", vector.numel());
    c10::DimVector shape(values.dim(), 1);
    shape[1] = values.size(1);
    return vector.to(values.scalar_type()).reshape(shape);
  }

  Tensor centered(const Tensor& mean) const { return values - spread(mean); }

  Tensor scale(const Tensor& invstd, Optional weight) const {
    return given(weight) ? spread(invstd) * spread(*weight) : spread(invstd);
  }

  Tensor values;
  c10::DimVector other_dims;

 private:
  const char* name_;
};

std::tuple<Tensor, Tensor> statistics(const Tensor& input, double eps) {
  const Channels x("batch_norm_stats", input);
  const auto [variance, mean] = at::var_mean(x.values, x.other_dims, /*unbiased=*/false);
  return {mean, (variance + eps).rsqrt()};
}

// Each row of `means` and `invstds` comes from one process.
std::tuple<Tensor, Tensor> merge_statistics(const Tensor& /*input*/, const Tensor& means,
                                            const Tensor& invstds, Optional running_mean,
                                            Optional running_variance, double momentum, double eps,
                                            const Tensor& counts) {
  const Tensor sizes = counts.to(means.scalar_type()).reshape({-1, 1});
  const Tensor total = sizes.sum();
  const Tensor mean = (means * sizes).sum(0) / total;
  const Tensor spreads = invstds.pow(-2) - eps + (means - mean).square();
  const Tensor squares = (spreads * sizes).sum(0);
  const auto update = [&](Optional running, const Tensor& value) {
    if (given(running)) running->copy_(at::lerp(running->to(value.scalar_type()), value, momentum));
  };
  update(running_mean, mean);
  update(running_variance, squares / (total - 1));
  return {mean, (squares / total + eps).rsqrt()};
}

Tensor normalize(const Tensor& input, Optional weight, Optional bias, const Tensor& mean,
                 const Tensor& invstd, double /*eps*/) {
  const Channels x("batch_norm_elemt", input);
  const Tensor result = x.centered(mean).mul_(x.scale(invstd, weight));
  if (given(bias)) result.add_(x.spread(*bias));
  return result.to(input.scalar_type());
}

std::tuple<Tensor, Tensor, Tensor, Tensor> sum_gradients(const Tensor& grad, const Tensor& input,
                                                         const Tensor& mean, const Tensor& invstd,
                                                         Optional weight, bool for_input, bool for_weight,
                                                         bool for_bias) {
  const Channels x("batch_norm_backward_reduce", input);
  const Tensor sum = grad.sum(x.other_dims, /*keepdim=*/false, x.values.scalar_type());
  const Tensor product = (x.centered(mean) * grad).sum(x.other_dims);
  const c10::ScalarType parameter_dtype = given(weight) ? weight->scalar_type() : sum.scalar_type();
  return {for_input ? sum : Tensor(), for_input ? product : Tensor(),
          for_weight ? (product * invstd).to(parameter_dtype) : Tensor(),
          for_bias ? sum.to(parameter_dtype, /*non_blocking=*/false, /*copy=*/true) : Tensor()};
}

Tensor input_gradient(const Tensor& grad, const Tensor& input, const Tensor& mean, const Tensor& invstd,
                      Optional weight, const Tensor& sum, const Tensor& product, const Tensor& counts) {
  const Channels x("batch_norm_backward_elemt", input);
  const Tensor total = counts.sum();
  const Tensor along_input = x.centered(mean).mul_(x.spread(product * invstd.square() / total));
  return (grad - x.spread(sum / total))
      .sub_(along_input)
      .mul_(x.scale(invstd, weight))
      .to(input.scalar_type());
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("batch_norm_stats", statistics);
  m.impl("batch_norm_gather_stats_with_counts", merge_statistics);
  m.impl("batch_norm_elemt", normalize);
  m.impl("batch_norm_backward_reduce", sum_gradients);
  m.impl("batch_norm_backward_elemt", input_gradient);
}

}  // namespace torch_vk::sync_batch_norm_ops
