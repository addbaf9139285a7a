// Batch norm under all of its names. Instance norm arrives here too.
#include "backend/operators/registration.h"
#include "backend/runtime/allocator.h"
#include "engines/elementwise/map.h"
#include "ops/nn/normalization.h"

namespace torch_vk::batch_norm_ops {
namespace {

using at::Tensor;
using Optional = std::optional<Tensor>;
using Three = std::tuple<Tensor, Tensor, Tensor>;

constexpr const char* kName = "batch_norm";

// The parameters of one call, viewed along the channels.
class Channels {
 public:
  Channels(const Tensor& input, const Optional& weight, const Optional& bias, const Optional& running_mean,
           const Optional& running_var)
      : norm{kName, input, DimSet().set().reset(1), {}, {}, view(input, weight), view(input, bias)},
        tracking{view(input, running_mean), view(input, running_var)},
        dtype_(parameter_dtype(kName, input,
                               {norm.weight, norm.bias, tracking.running_mean, tracking.running_variance})) {}

  Tensor view(const Optional& numbers) const { return view(norm.input, numbers); }

  Tensor new_vector(bool filled = true) const {
    return new_tensor(filled ? norm.input.size(1) : 0, dtype_, norm.input.device());
  }

  Tensor new_elements() const {
    const Tensor& input = norm.input;
    return at::empty_like(
        input, input.is_contiguous() ? c10::MemoryFormat::Contiguous : input.suggest_memory_format());
  }

  // Returns the mean and the reciprocal standard deviation.
  std::pair<Tensor, Tensor> train(double momentum, double eps, const Tensor& out) {
    TORCH_CHECK(norm.input.numel() != 0, kName,
                ": input tensor must have at least one element, but got input_sizes = ", norm.input.sizes());
    const std::pair saved{new_vector(), new_vector()};
    norm.mean = view(saved.first);
    norm.rstd = view(saved.second);
    tracking.momentum = momentum;
    tracking.flat_rstd = 0;
    normalize(norm, eps, out, tracking);
    return saved;
  }

  void use_running_statistics(double eps) {
    const Tensor& variances = tracking.running_variance;
    TORCH_CHECK_VALUE(tracking.running_mean.defined() && variances.defined(), kName,
                      ": running_mean and running_var must be defined in evaluation mode");
    check_dtype(kName, dtype_, kFloats);
    norm.mean = tracking.running_mean;
    norm.rstd = new_tensor(variances.sizes(), compute_type(dtype_), norm.input.device());
    Map map(kName, norm.rstd);
    const Value variance = map.input(variances);
    const Value margin = map.cast_scalar(eps, compute_type(dtype_));
    const Output rstd = map.output(norm.rstd);
    map.run([&] { rstd.store(1 / sqrt(variance + margin)); });
  }

  Normalization norm;
  Tracking tracking;

 private:
  static Tensor view(const Tensor& input, const Optional& numbers) {
    return per_channel(kName, numbers, input);
  }

  ScalarType dtype_;
};

Three batch_norm(const Tensor& input, const Optional& weight, const Optional& bias,
                 const Optional& running_mean, const Optional& running_var, bool training, double momentum,
                 double eps) {
  Channels channels(input, weight, bias, running_mean, running_var);
  const Tensor out = channels.new_elements();
  if (training) return std::tuple_cat(std::tuple(out), channels.train(momentum, eps, out));
  channels.use_running_statistics(eps);
  normalize_by_given(channels.norm, out);
  return {out, channels.new_vector(/*filled=*/false), channels.new_vector(/*filled=*/false)};
}

// The fourth result is a workspace that only cuDNN uses.
template <bool kTraining, class Running>
std::tuple<Tensor, Tensor, Tensor, Tensor> with_reserve(const Tensor& input, const Optional& weight,
                                                        const Optional& bias, Running mean, Running variance,
                                                        double momentum, double eps) {
  return std::tuple_cat(batch_norm(input, weight, bias, mean, variance, kTraining, momentum, eps),
                        std::tuple(new_tensor(0, c10::kByte, input.device())));
}

std::tuple<Tensor, Tensor> update_stats(const Tensor& input, const Optional& running_mean,
                                        const Optional& running_var, double momentum) {
  Channels channels(input, {}, {}, running_mean, running_var);
  const Tensor variance = channels.new_vector();
  channels.tracking.variance = channels.view(variance);
  return {channels.train(momentum, 0, {}).first, variance};
}

Three backward(const Tensor& grad, const Tensor& input, const Optional& weight, const Optional& running_mean,
               const Optional& running_var, const Optional& saved_mean, const Optional& saved_rstd,
               bool training, double eps, std::array<bool, 3> wanted) {
  Channels channels(input, weight, {}, running_mean, running_var);
  Normalization& norm = channels.norm;
  const Tensor grad_input = wanted[0] ? channels.new_elements() : Tensor();
  const Tensor grad_weight = wanted[1] ? channels.new_vector() : Tensor();
  const Tensor grad_bias = wanted[2] ? channels.new_vector() : Tensor();
  const RowGradients of_row{channels.view(grad_weight), channels.view(grad_bias)};
  if (training) {
    norm.mean = channels.view(saved_mean);
    norm.rstd = channels.view(saved_rstd);
    TORCH_CHECK(norm.mean.defined() && norm.rstd.defined(), kName, ": training needs the saved statistics");
    normalization_input_gradient(norm, grad, grad_input, of_row);
  } else {
    channels.use_running_statistics(eps);
    if (wanted[0]) normalize_by_given({kName, grad, norm.along, {}, norm.rstd, norm.weight}, grad_input);
  }
  if (!training || !wanted[0]) normalization_parameter_gradients(norm, grad, of_row.weight, of_row.bias);
  return {grad_input, grad_weight, grad_bias};
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  unstructured(m, "native_batch_norm", batch_norm);
  unstructured(m, "_native_batch_norm_legit",
               [](const Tensor& input, const Optional& weight, const Optional& bias, Tensor& mean,
                  Tensor& variance, bool training, double momentum, double eps) {
                 return batch_norm(input, weight, bias, mean, variance, training, momentum, eps);
               });
  unstructured(
      m, "_native_batch_norm_legit.no_stats",
      [](const Tensor& input, const Optional& weight, const Optional& bias, bool training, double momentum,
         double eps) { return batch_norm(input, weight, bias, {}, {}, training, momentum, eps); });
  unstructured(m, "_batch_norm_with_update", with_reserve<true, Tensor&>);
  m.impl("_batch_norm_no_update", with_reserve<false, const Optional&>);
  m.impl("batch_norm_update_stats", update_stats);
  m.impl("native_batch_norm_backward", backward);
  m.impl("batch_norm_backward",
         [](const Tensor& grad, const Tensor& input, const Tensor& weight, const Optional& running_mean,
            const Optional& running_var, const Optional& saved_mean, const Optional& saved_rstd,
            bool training, double eps, std::array<bool, 3> wanted, const Tensor& /*reserve*/) {
           return backward(grad, input, weight, running_mean, running_var, saved_mean, saved_rstd, training,
                           eps, wanted);
         });
}

}  // namespace torch_vk::batch_norm_ops
