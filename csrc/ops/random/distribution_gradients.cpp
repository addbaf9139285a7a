// How a gamma or beta sample moves with its shape when its quantile stays: -(d cdf / d shape) / pdf.
// The derivative of the nearer tail is integrated numerically, which serves all shapes alike.
#include "engines/elementwise/pointwise.h"
#include "expr/code.h"

namespace torch_vk::distribution_gradients_ops {
namespace {

constexpr int kFirstNode = -28;
constexpr int kNodes = 61;

// From 0 to infinity, of a smooth function that decays at least exponentially beyond `width`, by the
// double-exponential rule.
Value integral(Value width, c10::function_ref<Value(Value)> integrand) {
  Variable sum(convert(0, width.type()));
  const double before = code().cost();
  loop(kFirstNode, kFirstNode + kNodes, [&](Value node) {
    const Value t = convert(node, width.type()) * 0.125;
    const Value squeeze = exp(-t);
    const Value r = width * exp(t - squeeze);
    sum += r * (1 + squeeze) * integrand(r);
  });
  code().add_cost(kNodes * (code().cost() - before));  // for the watchdog
  return sum * 0.125;
}

// log(a) - digamma(a), which is small where both are large.
Value digamma_gap(Value a) {
  const Value inverse = 1 / a;
  const Value series =
      inverse * (0.5 + inverse * (1.0 / 12 - square(inverse) * (1.0 / 120 - square(inverse) / 252)));
  return select(a > 32, series, log(a) - digamma(a));
}

// The lower tail's first term is split off, which raises its shape by one and removes a cancellation.
Value gamma_gradient(Value shape, Value x) {
  const Value lower = x < shape + 1;
  const Value a = select(lower, shape + 1, shape);
  const Value score = log(x / a) + digamma_gap(a);
  const Value tail = integral(1 / (abs(a - x) + sqrt(x)), [&](Value r) {
    const Value step = select(lower, -r, r);
    return exp(a * step - x * expm1(step)) * (score + step);
  });
  return select(x == 0, 0, select(lower, -x / shape * (score + x * tail), x * tail));
}

// Divided by 1 - x. The tail is the incomplete beta function I(z; p, q), integrated over the logit.
Value dirichlet_gradient(Value x, Value shape, Value total) {
  const Value lower = x * (total + 2) < shape + 1;
  const Value z = select(lower, x, 1 - x);
  const Value p = select(lower, shape, total - shape);
  const Value a = select(lower, shape + 1, shape);
  const Value score = log(x * (total + 1) / a) + digamma_gap(a) - digamma_gap(total + 1);
  const Value near_one = z > 0.5;
  const Value nearer = minimum(x, 1 - x);
  const Value width = 1 / (abs(p + 1 - (total + 1) * z) + sqrt((total + 1) * x * (1 - x)));
  const Value tail = integral(width, [&](Value distance) {
    // log(1 - z + z exp(-r)) is `bend`, less r where z is near 1.
    const Value r = minimum(distance, 80);
    const Value bend = log1p(nearer * expm1(select(near_one, r, -r)));
    const Value weight = exp(select(near_one, total - p, -1 - p) * r - (total + 1) * bend);
    return weight * (score - bend + (convert(near_one, c10::kInt) - lower) * r);
  });
  return select(x == 0, 0, select(lower, -x, x) / p * (score - 1 / total + z * total * tail));
}

at::Tensor apply(const Pointwise& op, std::initializer_list<at::Tensor> inputs) {
  at::Tensor out;
  at::TensorIteratorConfig config;
  config.add_output(out);
  for (const at::Tensor& input : inputs) config.add_const_input(input);
  at::TensorIterator iter = config.build();
  op(iter);
  return iter.output();
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("_standard_gamma_grad", [](const at::Tensor& shape, const at::Tensor& x) {
    return apply({"_standard_gamma_grad", kFloats, gamma_gradient}, {shape, x});
  });
  m.impl("_dirichlet_grad", [](const at::Tensor& x, const at::Tensor& shape, const at::Tensor& total) {
    return apply({"_dirichlet_grad", kFloats, dirichlet_gradient}, {x, shape, total});
  });
}

}  // namespace torch_vk::distribution_gradients_ops
