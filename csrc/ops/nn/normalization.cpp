// Short rows take one launch. Long ones are cut into stages, so that few rows still fill the device.
#include "ops/nn/normalization.h"

#include "engines/elementwise/row_passes.h"

namespace torch_vk::normalization_ops {
namespace {

Value centred(Value x, Value mean) { return mean.defined() ? x - mean : x; }

Value weighted(Value x, Value weight) { return weight.defined() ? x * weight : x; }

// Scales and shifts the current element.
class Affine {
 public:
  Affine(Iteration& iteration, const Normalization& norm)
      : weight_(iteration.input(norm.weight)), bias_(iteration.input(norm.bias)) {}

  Value operator()(Value x, Value mean, Value rstd) const {
    const Value scaled = weighted(centred(x, mean) * rstd, weight_);
    return bias_.defined() ? scaled + bias_ : scaled;
  }

 private:
  Value weight_, bias_;
};

// What a pass knows of the row's mean, if the norm has one.
Value mean_in(const Values& known, size_t place) { return place < known.size() ? known[place] : Value(); }

// The corrected two-pass method: deviations from a rough mean give both its error and the variance.
class Moments {
 public:
  struct Result {
    Value mean, variance, rstd;
  };

  Moments(RowIteration& rows, const Normalization& norm, double eps, const Tracking& tracking, bool sampled)
      : type_(compute_type(norm.input.scalar_type())),
        sampled_(rows.specialize(sampled)),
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
      row.mean = rough_mean + (sampled_ ? select(isfinite(rough_mean), average(sums[1]), 0) : error);
      row.variance = maximum(row.variance - square(error), 0);
      if (sampled_) row.variance = select(isfinite(row.mean), row.variance, kNaN);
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
  bool sampled_;  // then the rough mean may have missed an infinity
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
  Backward element_;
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
  RowPasses passes(norm.name, norm.input, norm.along);
  passes.use_stages_across_memory();
  const ScalarType type = compute_type(norm.input.scalar_type());
  const bool sampled = passes.in_stages() && norm.mean.defined() && type != norm.input.scalar_type();
  if (sampled) passes.sample_first(sample_of_rows(norm));

  const auto bind = [](Iteration& it, const at::Tensor& input) { return it.input(input); };
  const auto find_rough_mean = [&](RowIteration& rows, Value x) {
    const Value count = rows.scalar(std::max<int64_t>(rows.length(), 1), type);
    return RowPass{Fold::sum(type), 1, [=](const Values& /*none*/) { return Values{x}; },
                   [=](const Values& sum, const Values& /*none*/, OncePerRow /*once*/) {
                     return Values{sum[0] / count};
                   }};
  };
  const auto find_moments = [&](RowIteration& rows, Value x) {
    const Moments moments(rows, norm, eps, tracking, sampled);
    return RowPass{moments.fold(), norm.mean.defined() ? 2U : 1U,
                   [=](const Values& rough) { return moments.terms(x, mean_in(rough, 0)); },
                   [=](const Values& sums, const Values& rough, OncePerRow once) {
                     const Moments::Result row = moments.result(sums, mean_in(rough, 0));
                     once([&] { moments.store(row); });
                     return Values{row.rstd, row.mean};
                   }};
  };
  const auto last = [&](Iteration& it, Value x) {
    const Affine affine(it, norm);
    return [=](const Values& row) { return affine(x, mean_in(row, 1), row[0]); };
  };
  if (!norm.mean.defined()) return passes.run(bind, std::tuple(find_moments), last, out);
  passes.run(bind, std::tuple(find_rough_mean, find_moments), last, out);
}

void normalize_by_given(const Normalization& norm, const at::Tensor& out) {
  check_dtype(norm.name, norm.input.scalar_type(), kFloats);
  Map map(norm.name, out);
  const Value x = map.input(norm.input);
  const Value mean = map.input(norm.mean);
  const Value rstd = map.input(norm.rstd);
  const normalization_ops::Affine affine(map, norm);
  const Output y = map.output(out);
  map.run([&] { y.store(affine(x, mean, rstd)); });
}

void normalization_input_gradient(const Normalization& norm, const at::Tensor& grad_output,
                                  const at::Tensor& grad_input, const RowGradients& of_row) {
  using namespace normalization_ops;
  if (!grad_input.defined()) return;
  RowPasses passes(norm.name, norm.input, norm.along);
  passes.use_stages_across_memory();
  const auto find_averages = [&](RowIteration& rows, const Backward& element) {
    const RowSums row(rows, element, norm, of_row);
    return RowPass{element.fold(), 2, [=](const Values& /*none*/) { return row.terms(); },
                   [=](const Values& sums, const Values& /*none*/, OncePerRow once) {
                     once([&] { row.store(sums); });
                     return Values{row.average(sums[0]), row.average(sums[1])};
                   }};
  };
  passes.run([&](Iteration& it, const at::Tensor& /*input*/) { return Backward(it, norm, grad_output); },
             std::tuple(find_averages),
             [](Iteration& /*it*/, const Backward& element) {
               return
                   [=](const Values& averages) { return element.input_gradient(averages[0], averages[1]); };
             },
             grad_input);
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
