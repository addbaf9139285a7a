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

  // A mean that was `sampled` may have missed an infinity.
  Result result(const Values& sums, Value rough_mean, bool sampled = false) const {
    Result row{{}, sums[0] / count_, {}};
    if (mean_.defined()) {
      const Value error = select(isfinite(sums[0]), average(sums[1]), 0);
      row.mean = rough_mean + (sampled ? select(isfinite(rough_mean), average(sums[1]), 0) : error);
      row.variance = maximum(row.variance - square(error), 0);
      if (sampled) row.variance = select(isfinite(row.mean), row.variance, kNaN);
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

// The mean of a sixteenth of a row is within 4 standard deviations of the row's. That costs the variance
// 4 bits at worst, which float32 can spare for an input of 16 bits.
at::Tensor sample_of_rows(const Normalization& norm) {
  constexpr int64_t kShare = 16;
  const at::Tensor& input = norm.input;
  int64_t outermost = -1;
  for (int64_t dim = 0; dim < input.dim(); ++dim) {
    if (norm.along[dim] && input.size(dim) > 1 &&
        (outermost < 0 || input.stride(dim) > input.stride(outermost)))
      outermost = dim;
  }
  return outermost < 0 ? input : input.narrow(outermost, 0, ceil_div(input.size(outermost), kShare));
}

void normalize_in_stages(const Normalization& norm, double eps, const at::Tensor& out,
                         const Tracking& tracking) {
  const at::Tensor rough = new_precise(norm.mean);
  const bool sampled = c10::isReducedFloatingType(norm.input.scalar_type());
  if (rough.defined()) {
    const at::Tensor sample = sampled ? sample_of_rows(norm) : norm.input;
    Reduce first(norm.name, sample, norm.along);
    const Value x = first.input(sample);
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
  second.specialize(sampled);
  const Value x = second.input(norm.input);
  const Value rough_mean = second.input(rough);
  const Moments moments(second, norm, eps, tracking);
  const Output mean = second.output(precise.mean);
  const Output rstd = second.output(precise.rstd);
  second.run(
      moments.fold(), [&] { return moments.terms(x, rough_mean); },
      [&](const Values& sums) {
        const Moments::Result row = moments.result(sums, rough_mean, sampled);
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

  // The gradient with respect to the normalized element, times that element, and alone. A weight that the
  // whole row shares may be left for later.
  Values terms(bool with_weight = true) const {
    const Value grad = with_weight ? weighted(grad_, weight_) : grad_;
    return {grad * normalized(), grad};
  }

  Value times_weight(Value sum) const { return weighted(sum, weight_); }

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

// Takes the sums of a row's terms.
class RowSums {
 public:
  RowSums(RowIteration& rows, const Backward& element, const Normalization& norm, const RowGradients& of_row)
      : element_(element),
        shares_weight_(rows.specialize(of_row.weight.defined() || of_row.bias.defined())),
        count_(rows.scalar(rows.length(), compute_type(norm.input.scalar_type()))),
        outputs_{rows.output(of_row.weight), rows.output(of_row.bias)} {}

  Values terms() const { return element_.terms(!shares_weight_); }
  Value average(Value sum) const { return (shares_weight_ ? element_.times_weight(sum) : sum) / count_; }
  void store(const Values& sums) const {
    for (size_t i = 0; i < outputs_.size(); ++i) outputs_[i].store(sums[i]);
  }

 private:
  const Backward& element_;
  bool shares_weight_;
  Value count_;
  std::array<Output, 2> outputs_;
};

}  // namespace
}  // namespace torch_vk::normalization_ops

namespace torch_vk {

void normalize(const Normalization& norm, double eps, const at::Tensor& out, const Tracking& tracking) {
  using namespace normalization_ops;
  check_dtype(norm.name, norm.input.scalar_type(), kFloats);
  Rows rows(norm.name, norm.input, norm.along);
  if (rows.needs_stages() || rows.crosses_memory(norm.input))
    return normalize_in_stages(norm, eps, out, tracking);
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
                                  const at::Tensor& grad_input, const RowGradients& of_row) {
  using namespace normalization_ops;
  if (!grad_input.defined()) return;
  Rows rows(norm.name, norm.input, norm.along);
  if (!rows.needs_stages() && !rows.crosses_memory(norm.input)) {
    const Backward element(rows, norm, grad_output);
    const RowSums row(rows, element, norm, of_row);
    const Output y = rows.output(grad_input);
    rows.run([&] {
      const Values sums = rows.fold(element.fold(), [&] { return row.terms(); });
      rows.once([&] { row.store(sums); });
      const Value along_input = row.average(sums[0]);
      const Value along_ones = row.average(sums[1]);
      rows.each([&] { y.store(element.input_gradient(along_input, along_ones)); });
    });
    return;
  }
  const std::array averages{new_precise(norm.rstd), new_precise(norm.rstd)};
  Reduce reduce(norm.name, norm.input, norm.along);
  const Backward summed(reduce, norm, grad_output);
  const RowSums row(reduce, summed, norm, of_row);
  const std::array outputs{reduce.output(averages[0]), reduce.output(averages[1])};
  reduce.run(
      summed.fold(), [&] { return row.terms(); },
      [&](const Values& sums) {
        row.store(sums);
        for (size_t i = 0; i < outputs.size(); ++i) outputs[i].store(row.average(sums[i]));
      });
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
  Reduce reduce(norm.name, norm.input, summed);
  const normalization_ops::Backward element(reduce, unweighted, grad_output);
  const normalization_ops::RowSums row(reduce, element, norm, {grad_weight, grad_bias});
  reduce.run(element.fold(), [&] { return row.terms(); }, [&](const Values& sums) { row.store(sums); });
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
