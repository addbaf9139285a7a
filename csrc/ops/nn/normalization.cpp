// Short rows take one launch. Long ones are cut into stages, so that few rows still fill the device.
#include "ops/nn/normalization.h"

#include "backend/runtime/allocator.h"
#include "engines/elementwise/map.h"
#include "engines/rowwise/rows.h"

namespace torch_vk::normalization_ops {
namespace {

at::Tensor new_precise(const at::Tensor& like) {
  return like.defined() ? new_tensor(like.sizes(), compute_type(like.scalar_type()), like.device()) : like;
}

Value centred(Value x, Value mean) { return mean.defined() ? x - mean : x; }

Value weighted(Value x, Value weight) { return weight.defined() ? x * weight : x; }

// Scales and shifts the current element, and stores it.
class Affine {
 public:
  Affine(Iteration& iteration, const Normalization& norm, const at::Tensor& out)
      : weight_(iteration.input(norm.weight)),
        bias_(iteration.input(norm.bias)),
        out_(iteration.output(out)) {}

  bool defined() const { return out_.defined(); }

  void store(Value x, Value mean, Value rstd) const {
    const Value scaled = weighted(centred(x, mean) * rstd, weight_);
    out_.store(bias_.defined() ? scaled + bias_ : scaled);
  }

 private:
  Value weight_, bias_;
  Output out_;
};

// The corrected two-pass method: deviations from a rough mean give both its error and the variance.
class Moments {
 public:
  struct Result {
    Value mean, variance, rstd;
  };

  Moments(RowIteration& rows, const Normalization& norm, double eps, const Tracking& tracking)
      : type_(compute_type(norm.input.scalar_type())),
        count_(rows.scalar(rows.length(), type_)),
        eps_(rows.cast_scalar(eps, type_)),
        momentum_(rows.cast_scalar(tracking.momentum, type_)),
        flat_rstd_(rows.scalar(tracking.flat_rstd, type_)),
        old_mean_(rows.input(tracking.running_mean)),
        old_variance_(rows.input(tracking.running_variance)),
        mean_(rows.output(norm.mean)),
        rstd_(rows.output(norm.rstd)),
        variance_(rows.output(tracking.variance)),
        running_mean_(rows.output(tracking.running_mean)),
        running_variance_(rows.output(tracking.running_variance)) {}

  Fold fold() const { return mean_.defined() ? Fold::sum({type_, type_}) : Fold::sum(type_); }

  Values terms(Value x, Value rough_mean) const {
    const Value deviation = centred(x, rough_mean);
    return mean_.defined() ? Values{square(deviation), deviation} : Values{square(x)};
  }

  Value average(Value sum) const { return sum / maximum(count_, 1); }

  Result result(const Values& sums, Value rough_mean) const {
    Result row{{}, sums[0] / count_, {}};
    if (mean_.defined()) {
      const Value error = select(isfinite(sums[0]), average(sums[1]), 0);
      row.mean = rough_mean + error;
      row.variance = maximum(row.variance - square(error), 0);
    }
    const Value spread = sqrt(row.variance + eps_);
    row.rstd = select(spread == 0, flat_rstd_, 1 / spread);
    return row;
  }

  void store(const Result& row) const {
    mean_.store(row.mean);
    rstd_.store(row.rstd);
    variance_.store(row.variance);
    const auto blend = [&](Value old, Value now) { return momentum_ * now + (1 - momentum_) * old; };
    if (old_mean_.defined()) running_mean_.store(blend(old_mean_, row.mean));
    if (old_variance_.defined())
      running_variance_.store(blend(old_variance_, row.variance * count_ / (count_ - 1)));
  }

 private:
  ScalarType type_;
  Value count_, eps_, momentum_, flat_rstd_, old_mean_, old_variance_;
  Output mean_, rstd_, variance_, running_mean_, running_variance_;
};

void normalize_in_stages(const Normalization& norm, double eps, const at::Tensor& out,
                         const Tracking& tracking) {
  const at::Tensor rough = new_precise(norm.mean);
  if (rough.defined()) {
    Reduce first(norm.name, norm.input, norm.along);
    const Value x = first.input(norm.input);
    const Value count = first.scalar(first.length(), rough.scalar_type());
    const Output mean = first.output(rough);
    first.run(
        Fold::sum(rough.scalar_type()), [&] { return Values{x}; },
        [&](const Values& sum) { mean.store(sum[0] / count); });
  }

  // The statistics that are returned may be rounded to a half type.
  Normalization precise = norm;
  precise.mean = new_precise(norm.mean);
  precise.rstd = new_precise(norm.rstd);
  Reduce second(norm.name, norm.input, norm.along);
  const Value x = second.input(norm.input);
  const Value rough_mean = second.input(rough);
  const Moments moments(second, norm, eps, tracking);
  const Output mean = second.output(precise.mean);
  const Output rstd = second.output(precise.rstd);
  second.run(
      moments.fold(), [&] { return moments.terms(x, rough_mean); },
      [&](const Values& sums) {
        const Moments::Result row = moments.result(sums, rough_mean);
        moments.store(row);
        mean.store(row.mean);
        rstd.store(row.rstd);
      });
  if (out.defined()) normalize_by_given(precise, out);
}

// The current element on the way back.
class Backward {
 public:
  Backward(Iteration& iteration, const Normalization& norm, const at::Tensor& grad_output)
      : type_(compute_type(norm.input.scalar_type())),
        x_(iteration.input(norm.input)),
        grad_(iteration.input(grad_output)),
        mean_(iteration.input(norm.mean)),
        rstd_(iteration.input(norm.rstd)),
        weight_(iteration.input(norm.weight)) {
    check_dtype(norm.name, norm.input.scalar_type(), kFloats);
    TORCH_CHECK(grad_output.sizes() == norm.input.sizes(), norm.name, ": a gradient of shape ",
                grad_output.sizes(), " does not fit an input of shape ", norm.input.sizes());
  }

  Fold fold() const { return Fold::sum({type_, type_}); }

  // The gradient with respect to the normalized element, times that element, and alone.
  Values terms() const {
    const Value grad = weighted(grad_, weight_);
    return {grad * normalized(), grad};
  }

  // From the row's averages of those terms.
  Value input_gradient(Value along_input, Value along_ones) const {
    const Value grad = weighted(grad_, weight_) - normalized() * along_input;
    return (mean_.defined() ? grad - along_ones : grad) * rstd_;
  }

 private:
  Value normalized() const { return centred(x_, mean_) * rstd_; }

  ScalarType type_;
  Value x_, grad_, mean_, rstd_, weight_;
};

// Sums the two terms along `dims`, and divides them.
void sum_terms(const Normalization& norm, const at::Tensor& grad_output, DimSet dims, int64_t divisor,
               const at::Tensor& first, const at::Tensor& second) {
  Reduce reduce(norm.name, norm.input, dims);
  const Backward element(reduce, norm, grad_output);
  const Value count = reduce.scalar(divisor, compute_type(norm.input.scalar_type()));
  const std::array outputs{reduce.output(first), reduce.output(second)};
  reduce.run(
      element.fold(), [&] { return element.terms(); },
      [&](const Values& sums) {
        for (size_t i = 0; i < outputs.size(); ++i) outputs[i].store(sums[i] / count);
      });
}

}  // namespace
}  // namespace torch_vk::normalization_ops

namespace torch_vk {

void normalize(const Normalization& norm, double eps, const at::Tensor& out, const Tracking& tracking) {
  using namespace normalization_ops;
  check_dtype(norm.name, norm.input.scalar_type(), kFloats);
  Rows rows(norm.name, norm.input, norm.along);
  if (rows.needs_stages()) return normalize_in_stages(norm, eps, out, tracking);
  const Value x = rows.input(norm.input);
  const Moments moments(rows, norm, eps, tracking);
  const Affine affine(rows, norm, out);
  rows.run([&] {
    const Value rough_mean =
        norm.mean.defined() ? moments.average(rows.sum(x.type(), [&] { return x; })) : Value();
    const Values sums = rows.fold(moments.fold(), [&] { return moments.terms(x, rough_mean); });
    const Moments::Result row = moments.result(sums, rough_mean);
    rows.once([&] { moments.store(row); });
    if (affine.defined()) rows.each([&] { affine.store(x, row.mean, row.rstd); });
  });
}

void normalize_by_given(const Normalization& norm, const at::Tensor& out) {
  check_dtype(norm.name, norm.input.scalar_type(), kFloats);
  Map map(norm.name, out);
  const Value x = map.input(norm.input);
  const Value mean = map.input(norm.mean);
  const Value rstd = map.input(norm.rstd);
  const normalization_ops::Affine affine(map, norm, out);
  map.run([&] { affine.store(x, mean, rstd); });
}

void normalization_input_gradient(const Normalization& norm, const at::Tensor& grad_output,
                                  const at::Tensor& grad_input) {
  using namespace normalization_ops;
  if (!grad_input.defined()) return;
  Rows rows(norm.name, norm.input, norm.along);
  if (!rows.needs_stages()) {
    const Backward element(rows, norm, grad_output);
    const Value count = rows.scalar(rows.length(), compute_type(norm.input.scalar_type()));
    const Output y = rows.output(grad_input);
    rows.run([&] {
      const Values sums = rows.fold(element.fold(), [&] { return element.terms(); });
      const Value along_input = sums[0] / count;
      const Value along_ones = sums[1] / count;
      rows.each([&] { y.store(element.input_gradient(along_input, along_ones)); });
    });
    return;
  }
  const std::array averages{new_precise(norm.rstd), new_precise(norm.rstd)};
  sum_terms(norm, grad_output, norm.along, rows.length(), averages[0], averages[1]);
  Map map(norm.name, grad_input);
  const Backward element(map, norm, grad_output);
  const Value along_input = map.input(averages[0]);
  const Value along_ones = map.input(averages[1]);
  const Output y = map.output(grad_input);
  map.run([&] { y.store(element.input_gradient(along_input, along_ones)); });
}

void normalization_parameter_gradients(const Normalization& norm, const at::Tensor& grad_output,
                                       const at::Tensor& grad_weight, const at::Tensor& grad_bias) {
  const at::Tensor& either = grad_weight.defined() ? grad_weight : grad_bias;
  if (!either.defined()) return;
  DimSet summed = DimSet().set();
  for (int64_t dim = 0; dim < either.dim(); ++dim)
    summed[norm.input.dim() - either.dim() + dim] = either.size(dim) == 1;
  Normalization unweighted = norm;
  unweighted.weight.reset();
  normalization_ops::sum_terms(unweighted, grad_output, summed, 1, grad_weight, grad_bias);
}

ScalarType parameter_dtype(const char* name, const at::Tensor& input, at::TensorList parameters) {
  std::optional<ScalarType> shared;
  for (const at::Tensor& parameter : parameters) {
    if (!parameter.defined()) continue;
    const ScalarType dtype = parameter.scalar_type();
    const bool fits = dtype == input.scalar_type() ||
                      (dtype == c10::kFloat && c10::isReducedFloatingType(input.scalar_type()));
    TORCH_CHECK(fits && dtype == shared.value_or(dtype), name, ": mixed dtype: expected parameters of dtype ",
                shared.value_or(input.scalar_type()), ", but found ", dtype);
    shared = dtype;
  }
  return shared.value_or(input.scalar_type());
}

at::Tensor per_channel(const char* name, const std::optional<at::Tensor>& numbers, const at::Tensor& input) {
  if (!numbers || !numbers->defined()) return {};
  TORCH_CHECK(numbers->numel() == input.size(1), name, ": expected one number for each of ", input.size(1),
              " channels, but got a tensor of shape ", numbers->sizes());
  c10::DimVector sizes(input.dim(), 1);
  sizes[1] = input.size(1);
  return numbers->view(sizes);
}

}  // namespace torch_vk
