// Losses that compare a prediction with a target, element by element.
#include <ATen/core/Reduction.h>

#include "engines/elementwise/pointwise.h"
#include "engines/rowwise/reduce.h"

namespace torch_vk::loss_ops {
namespace {

using Weight = std::optional<at::Tensor>;

// The formulas take the prediction, the target and the loss's parameter.
struct Loss {
  const char* name;
  Value (*value)(Value, Value, Value);
  Value (*slope)(Value, Value, Value);
};

constexpr Loss kSquared{"mse_loss", [](Value x, Value target, Value) { return square(x - target); },
                        [](Value x, Value target, Value) { return 2 * (x - target); }};

constexpr Loss kSmoothL1{"smooth_l1_loss",
                         [](Value x, Value target, Value beta) {
                           const Value gap = abs(x - target);
                           return select(gap < beta, 0.5 * gap * gap / beta, gap - 0.5 * beta);
                         },
                         [](Value x, Value target, Value beta) {
                           const Value gap = x - target;
                           return select(gap <= -beta, -1, select(gap >= beta, 1, gap / beta));
                         }};

constexpr Loss kHuber{"huber_loss",
                      [](Value x, Value target, Value delta) {
                        const Value gap = abs(x - target);
                        return select(gap < delta, 0.5 * gap * gap, delta * (gap - 0.5 * delta));
                      },
                      [](Value x, Value target, Value delta) { return clamp(x - target, -delta, delta); }};

constexpr Loss kCrossEntropy{
    "binary_cross_entropy",
    [](Value x, Value target, Value) {
      fault_unless(x >= 0 && x <= 1, "all elements of input should be between 0 and 1");
      fault_unless(target >= 0 && target <= 1, "all elements of target should be between 0 and 1");
      return (target - 1) * maximum(log1p(-x), -100) - target * maximum(log(x), -100);
    },
    [](Value x, Value target, Value) { return (x - target) / maximum((1 - x) * x, double{1e-12F}); }};

struct Comparison {
  const Loss& loss;
  at::Tensor self;
  at::Tensor target;
  int64_t reduction;
  double parameter = 0;
  Weight weight = std::nullopt;

  ScalarType dtype() const { return at::result_type(self, target); }
  c10::DimVector shape() const { return at::infer_size_dimvector(self.sizes(), target.sizes()); }
  c10::Device device() const { return (self.is_cpu() ? target : self).device(); }
};

// One of a loss's formulas at the current element, weighted.
class Term {
 public:
  Term(Iteration& iteration, const Comparison& given, Value (*formula)(Value, Value, Value))
      : formula_(iteration.specialize(formula)) {
    const ScalarType dtype = given.dtype();
    check_dtype(given.loss.name, dtype, kFloats);
    x_ = iteration.input(given.self, dtype);
    target_ = iteration.input(given.target, dtype);
    weight_ = iteration.input(given.weight);
    parameter_ = iteration.cast_scalar(given.parameter, compute_type(dtype));
    const int64_t count = given.reduction == at::Reduction::Mean ? c10::multiply_integers(given.shape()) : 1;
    divisor_ = iteration.scalar(count, compute_type(dtype));
  }

  Value operator()() const {
    const Value term = formula_(x_, target_, parameter_);
    return weight_.defined() ? term * weight_ : term;
  }

  Value divisor() const { return divisor_; }

 private:
  Value (*formula_)(Value, Value, Value);
  Value x_, target_, weight_, parameter_, divisor_;
};

// Laid out like the prediction, if that has the whole shape.
at::Tensor new_elements(const Comparison& given, ScalarType dtype) {
  const auto options = at::device(given.device()).dtype(dtype);
  const c10::DimVector shape = given.shape();
  return given.self.sizes().equals(shape) ? at::empty_like(given.self, options) : at::empty(shape, options);
}

at::Tensor forward(const Comparison& given) {
  if (given.reduction == at::Reduction::None) {
    at::Tensor out = new_elements(given, given.dtype());
    Map map(given.loss.name, out);
    const Term term(map, given, given.loss.value);
    const Output y = map.output(out);
    map.run([&] { y.store(term()); });
    return out;
  }
  at::Tensor out = at::empty({}, at::device(given.device()).dtype(given.dtype()));
  Reduce reduce(given.loss.name, given.device(), given.shape(), DimSet().set());
  const Term term(reduce, given, given.loss.value);
  const Output y = reduce.output(out);
  reduce.run(
      Fold::sum(given.dtype()), [&] { return Values{term()}; },
      [&](const Values& total) { y.store(total[0] / term.divisor()); });
  return out;
}

at::Tensor backward(const at::Tensor& grad_output, const Comparison& given) {
  at::Tensor grad_input =
      new_elements(given, given.self.is_floating_point() ? given.self.scalar_type() : given.dtype());
  Map map(given.loss.name, grad_input);
  const Term slope(map, given, given.loss.slope);
  const Value grad = map.input(grad_output);
  const Output y = map.output(grad_input);
  map.run([&] { y.store(slope() * (grad / slope.divisor())); });
  return grad_input;
}

// Unlike the other losses, this one pairs up elements whatever dims of size 1 the two have.
Comparison cross_entropy(const at::Tensor& self, const at::Tensor& target, const Weight& weight,
                         int64_t reduction) {
  TORCH_CHECK(self.dtype() == target.dtype(), "binary_cross_entropy: Found dtype ", target.scalar_type(),
              " but expected ", self.scalar_type());
  return {kCrossEntropy, self, target.squeeze().expand_as(self.squeeze()).view(self.sizes()),
          reduction,     0,    weight};
}

template <const Loss& kLoss>
at::Tensor backward_with(const at::Tensor& grad, const at::Tensor& self, const at::Tensor& target,
                         int64_t reduction, double parameter) {
  return backward(grad, {kLoss, self, target, reduction, parameter});
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  using at::Tensor;
  unstructured(m, "mse_loss", [](const Tensor& self, const Tensor& target, int64_t reduction) {
    return forward({kSquared, self, target, reduction});
  });
  unstructured(m, "mse_loss_backward",
               [](const Tensor& grad, const Tensor& self, const Tensor& target, int64_t reduction) {
                 return backward(grad, {kSquared, self, target, reduction});
               });
  unstructured(m, "smooth_l1_loss",
               [](const Tensor& self, const Tensor& target, int64_t reduction, double beta) {
                 TORCH_CHECK(beta >= 0, "smooth_l1_loss does not support negative values for beta.");
                 return forward({kSmoothL1, self, target, reduction, beta});
               });
  unstructured(m, "smooth_l1_loss_backward", backward_with<kSmoothL1>);
  unstructured(m, "huber_loss",
               [](const Tensor& self, const Tensor& target, int64_t reduction, double delta) {
                 TORCH_CHECK(delta > 0, "huber_loss does not support non-positive values for delta.");
                 // Alone among these losses, it keeps the prediction's dtype.
                 return forward({kHuber, self, target, reduction, delta})
                     .to(self.is_floating_point() ? self.dtype() : target.dtype());
               });
  unstructured(m, "huber_loss_backward", backward_with<kHuber>);
  unstructured(m, "binary_cross_entropy",
               [](const Tensor& self, const Tensor& target, const Weight& weight, int64_t reduction) {
                 return forward(cross_entropy(self, target, weight, reduction));
               });
  unstructured(
      m, "binary_cross_entropy_backward",
      [](const Tensor& grad, const Tensor& self, const Tensor& target, const Weight& weight,
         int64_t reduction) { return backward(grad, cross_entropy(self, target, weight, reduction)); });
}

}  // namespace torch_vk::loss_ops
