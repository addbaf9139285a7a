// Layer, RMS and group norm, which take their statistics from one sample.
#include <ATen/native/layer_norm.h>

#include "backend/operators/registration.h"
#include "backend/runtime/allocator.h"
#include "ops/nn/normalization.h"

namespace torch_vk::layer_norm_ops {
namespace {

using at::Tensor;
using Optional = std::optional<Tensor>;
using Three = std::tuple<Tensor, Tensor, Tensor>;

Tensor new_if(bool wanted, c10::IntArrayRef sizes, ScalarType dtype, const Tensor& input) {
  return wanted ? new_tensor(sizes, dtype, input.device()) : Tensor();
}

// Over the last dims, still without statistics.
Normalization trailing(const char* name, const Tensor& input, c10::IntArrayRef shape, const Optional& weight,
                       const Optional& bias) {
  Normalization norm{name, input, DimSet().set(), {}, {}, weight.value_or(Tensor()), bias.value_or(Tensor())};
  at::native::_check_layer_norm_inputs(input, shape, norm.weight, norm.bias);
  norm.along <<= input.dim() - shape.size();
  return norm;
}

c10::DimVector per_row(const Normalization& norm) {
  c10::DimVector sizes(norm.input.sizes());
  for (size_t dim = 0; dim < sizes.size(); ++dim) sizes[dim] = norm.along[dim] ? 1 : sizes[dim];
  return sizes;
}

Three layer_norm(const Tensor& input, c10::IntArrayRef shape, const Optional& weight, const Optional& bias,
                 double eps) {
  Normalization norm = trailing("layer_norm", input, shape, weight, bias);
  const ScalarType dtype = parameter_dtype(norm.name, input, {norm.weight, norm.bias});
  norm.mean = new_tensor(per_row(norm), dtype, input.device());
  norm.rstd = new_tensor(per_row(norm), dtype, input.device());
  const Tensor out = new_tensor(input.sizes(), input.scalar_type(), input.device());
  normalize(norm, eps, out);
  return {out, norm.mean, norm.rstd};
}

Three trailing_backward(const Normalization& norm, const Tensor& grad, c10::IntArrayRef shape,
                        ScalarType dtype, std::array<bool, 3> wanted) {
  const Tensor grad_input = new_if(wanted[0], norm.input.sizes(), norm.input.scalar_type(), norm.input);
  const Tensor grad_weight = new_if(wanted[1], shape, dtype, norm.input);
  const Tensor grad_bias = new_if(wanted[2], shape, dtype, norm.input);
  normalization_input_gradient(norm, grad, grad_input);
  normalization_parameter_gradients(norm, grad, grad_weight, grad_bias);
  return {grad_input, grad_weight, grad_bias};
}

Three layer_norm_backward(const Tensor& grad, const Tensor& input, c10::IntArrayRef shape, const Tensor& mean,
                          const Tensor& rstd, const Optional& weight, const Optional& bias,
                          std::array<bool, 3> wanted) {
  Normalization norm = trailing("layer_norm_backward", input, shape, weight, bias);
  norm.mean = mean.reshape(per_row(norm));
  norm.rstd = rstd.reshape(per_row(norm));
  return trailing_backward(norm, grad, shape, parameter_dtype(norm.name, input, {norm.weight, norm.bias}),
                           wanted);
}

std::tuple<Tensor, Tensor> rms_norm(const Tensor& input, c10::IntArrayRef shape, const Optional& weight,
                                    std::optional<double> eps) {
  Normalization norm = trailing("rms_norm", input, shape, weight, {});
  const ScalarType precise = compute_type(input.scalar_type());
  norm.rstd = new_tensor(per_row(norm), precise, input.device());
  const Tensor out = at::empty_like(input, input.suggest_memory_format());
  const double usual_eps = precise == c10::kDouble ? std::numeric_limits<double>::epsilon()
                                                   : std::numeric_limits<float>::epsilon();
  normalize(norm, eps.value_or(usual_eps), out);
  return {out, norm.rstd};
}

std::tuple<Tensor, Tensor> rms_norm_backward(const Tensor& grad, const Tensor& input, c10::IntArrayRef shape,
                                             const Tensor& rstd, const Optional& weight,
                                             std::array<bool, 2> wanted) {
  Normalization norm = trailing("rms_norm_backward", input, shape, weight, {});
  norm.rstd = rstd.reshape(per_row(norm));
  const ScalarType dtype = (norm.weight.defined() ? norm.weight : input).scalar_type();
  const Three grads = trailing_backward(norm, grad, shape, dtype, {wanted[0], wanted[1], false});
  return {std::get<0>(grads), std::get<1>(grads)};
}

// Views tensors as [sample, group, channel within the group, position...]. Any of them may be absent.
class Groups {
 public:
  Groups(const Tensor& input, int64_t samples, int64_t channels, int64_t positions, int64_t groups)
      : input_(input), groups_(groups) {
    TORCH_CHECK(input.dim() >= 2 && input.size(0) == samples && input.size(1) == channels &&
                    input.numel() == samples * channels * positions,
                "group_norm: N, C and HxW do not describe an input of shape ", input.sizes());
    TORCH_CHECK(groups > 0 && channels % groups == 0,
                "group_norm: Expected number of channels in input to be divisible by num_groups, but got "
                "input of shape ",
                input.sizes(), " and num_groups=", groups);
  }

  Tensor elements(const Tensor& tensor) const {
    return tensor.defined() ? tensor.unflatten(1, {groups_, input_.size(1) / groups_}) : tensor;
  }

  Tensor parameter(const Optional& numbers) const {
    return elements(per_channel("group_norm", numbers, input_));
  }

  Normalization norm(const Tensor& mean, const Tensor& rstd, const Optional& weight,
                     const Optional& bias) const {
    c10::DimVector rows{input_.size(0), groups_};
    rows.resize(input_.dim() + 1, 1);
    return {"group_norm",       elements(input_),  DimSet().set() << 2, mean.reshape(rows),
            rstd.reshape(rows), parameter(weight), parameter(bias)};
  }

 private:
  Tensor input_;
  int64_t groups_;
};

Three group_norm(const Tensor& input, const Optional& weight, const Optional& bias, int64_t samples,
                 int64_t channels, int64_t positions, int64_t count, double eps) {
  const Groups groups(input, samples, channels, positions, count);
  const ScalarType dtype =
      parameter_dtype("group_norm", input, {weight.value_or(Tensor()), bias.value_or(Tensor())});
  const Tensor out = at::empty_like(input, input.suggest_memory_format());
  const Tensor mean = new_tensor({samples, count}, dtype, input.device());
  const Tensor rstd = new_tensor({samples, count}, dtype, input.device());
  normalize(groups.norm(mean, rstd, weight, bias), eps, groups.elements(out));
  return {out, mean, rstd};
}

Three group_norm_backward(const Tensor& grad, const Tensor& input, const Tensor& mean, const Tensor& rstd,
                          const Optional& weight, int64_t samples, int64_t channels, int64_t positions,
                          int64_t count, std::array<bool, 3> wanted) {
  const Groups groups(input, samples, channels, positions, count);
  const Normalization norm = groups.norm(mean, rstd, weight, {});
  const ScalarType dtype = (norm.weight.defined() ? norm.weight : mean).scalar_type();
  const Tensor grad_input = wanted[0] ? at::empty_like(input, input.suggest_memory_format()) : Tensor();
  const Tensor grad_weight = new_if(wanted[1], channels, dtype, input);
  const Tensor grad_bias = new_if(wanted[2], channels, dtype, input);
  normalization_input_gradient(norm, groups.elements(grad), groups.elements(grad_input));
  normalization_parameter_gradients(norm, groups.elements(grad), groups.parameter(grad_weight),
                                    groups.parameter(grad_bias));
  return {grad_input, grad_weight, grad_bias};
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("native_layer_norm", layer_norm);
  m.impl("native_layer_norm_backward", layer_norm_backward);
  m.impl("_fused_rms_norm", rms_norm);
  m.impl("_fused_rms_norm_backward", rms_norm_backward);
  m.impl("native_group_norm", group_norm);
  m.impl("native_group_norm_backward", group_norm_backward);
}

}  // namespace torch_vk::layer_norm_ops
