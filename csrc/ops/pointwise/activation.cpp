// Activation functions and their gradients.
#include <ATen/native/Activation.h>

#include <numbers>

#include "engines/core/random.h"
#include "engines/elementwise/pointwise.h"

namespace torch_vk::activation_ops {
namespace {

namespace meta = at::meta;
namespace native = at::native;

constexpr double kRootHalf = std::numbers::sqrt2 / 2;
constexpr double kNormalPeak = std::numbers::inv_sqrtpi * kRootHalf;
constexpr double kGeluCubic = 0.044715;
constexpr double kHardsigmoidSlope = 1.0F / 6;  // the CPU rounds it to float32 in every dtype

Value normal_cdf(Value x) { return 0.5 * (1 + erf(x * kRootHalf)); }

Value gelu_tanh(Value x) { return tanh(2 * kNormalPeak * (x + kGeluCubic * (x * x * x))); }

Value gelu_tanh_backward(Value grad, Value x) {
  const Value t = gelu_tanh(x);
  const Value inner_slope = 2 * kNormalPeak * (1 + 3 * kGeluCubic * (x * x));
  return grad * (0.5 * (1 + t) + 0.5 * x * (1 - t * t) * inner_slope);
}

bool uses_tanh(std::string_view approximate) {
  return native::get_gelutype_enum(approximate) == native::GeluType::Tanh;
}

void gelu(at::TensorIteratorBase& iter, const at::Tensor& /*self*/, std::string_view approximate) {
  const PointwiseFormula exact = [](Value x) { return x * normal_cdf(x); };
  const PointwiseFormula rough = [](Value x) { return 0.5 * x * (1 + gelu_tanh(x)); };
  Pointwise{"gelu", kFloats, uses_tanh(approximate) ? rough : exact}(iter);
}

void gelu_backward(at::TensorIteratorBase& iter, const at::Tensor& /*grad*/, const at::Tensor& /*self*/,
                   std::string_view approximate) {
  const PointwiseFormula exact = [](Value grad, Value x) {
    return grad * (normal_cdf(x) + x * (kNormalPeak * exp(-0.5 * x * x)));
  };
  Pointwise{"gelu_backward", kFloats, uses_tanh(approximate) ? gelu_tanh_backward : exact}(iter);
}

Value silu_backward(Value grad, Value x) {
  const Value gate = sigmoid(x);
  return grad * gate * (1 + x * (1 - gate));
}

Value mish_gate(Value x) { return tanh(log1p(exp(x))); }

Value mish_backward(Value grad, Value x) {
  const Value gate = mish_gate(x);
  return grad * (gate + x * sigmoid(x) * (1 - gate * gate));
}

Value elu(Value x, Value alpha, Value scale, Value input_scale) {
  return select(x < 0, expm1(x * input_scale) * (alpha * scale), x * scale);
}

Value elu_backward(Value grad, Value x, Value alpha, Value scale, Value input_scale, Value is_result) {
  const Value slope = select(is_result, x + alpha * scale, alpha * scale * exp(x * input_scale));
  return grad * select(x <= 0, input_scale * slope, scale);
}

Value softplus(Value x, Value beta, Value limit) {
  return select(x * beta > limit, x, log1p(exp(x * beta)) / beta);
}

Value softplus_backward(Value grad, Value x, Value beta, Value limit) {
  return select(x * beta > limit, grad, grad * sigmoid(x * beta));
}

Value leaky(Value x, Value passed, Value slope) { return select(x > 0, passed, passed * slope); }

// The CPU rounds this limit to the operands' dtype.
Value zero_within(Value passed, Value x, Value limit) {
  return select(abs(x) <= cast(limit, formula_dtype()), 0, passed);
}

Value softshrink(Value x, Value limit) { return select(abs(x) <= limit, x * 0, x - copysign(limit, x)); }

Value hardswish_backward(Value grad, Value x) {
  return select(x <= -3, 0, select(x < 3, grad * (x / 3 + 0.5), grad));
}

// Not through the meta function's iterator, which in PyTorch 2.12 borrows halves that are gone by now.
void glu(const at::Tensor& self, int64_t dim, const at::Tensor& out) {
  check_dtype("glu", self.scalar_type(), kFloats);
  const std::vector<at::Tensor> halves = self.tensor_split(2, dim);
  Map map("glu", out);
  const Value value = map.input(halves[0]);
  const Value x = map.input(halves[1]);
  const Output y = map.output(out);
  map.run([&] { y.store(value * sigmoid(x)); });
}

Value glu_jvp(Value y, Value x, Value value_tangent, Value gate_tangent) {
  const Value gate = sigmoid(x);
  return value_tangent * gate + y * (gate_tangent - gate * gate_tangent);
}

at::Tensor glu_backward(const at::Tensor& grad_output, const at::Tensor& self, int64_t dim) {
  check_dtype("glu_backward", self.scalar_type(), kFloats);
  TORCH_CHECK(self.dim() > 0 && self.size(dim) % 2 == 0, "glu_backward: the halving dimension must be even");
  at::Tensor grad_input = self.new_empty(self.sizes());
  const std::vector<at::Tensor> inputs = self.tensor_split(2, dim);
  const std::vector<at::Tensor> outputs = grad_input.tensor_split(2, dim);
  Map map("glu_backward", inputs[0]);
  const Value grad = map.input(grad_output);
  const Value value = map.input(inputs[0]);
  const Value x = map.input(inputs[1]);
  const Output grad_value = map.output(outputs[0]);
  const Output grad_gate = map.output(outputs[1]);
  map.run([&] {
    const Value gate = sigmoid(x);
    grad_value.store(gate * grad);
    grad_gate.store((1 - gate) * gate * grad * value);
  });
  return grad_input;
}

std::tuple<at::Tensor, at::Tensor> log_sigmoid(const at::Tensor& self) {
  const at::Tensor out = self.new_empty(self.sizes());
  const at::Tensor buffer = self.new_empty(self.sizes());
  auto iter = at::TensorIteratorConfig().add_output(out).add_output(buffer).add_const_input(self).build();
  Pointwise{"log_sigmoid", kFloats, [](Value x) {
              const Value tail = exp(-abs(x));
              return Values{minimum(x, 0) - log1p(tail), tail};
            }}(iter);
  return {out, buffer};
}

at::Tensor log_sigmoid_backward(const at::Tensor& grad, const at::Tensor& self,
                                const at::Tensor& /*buffer*/) {
  const at::Tensor unset;
  auto iter = at::TensorIterator::borrowing_binary_op(unset, grad, self);
  Pointwise{"log_sigmoid_backward", kFloats, [](Value g, Value x) {
              const Value tail = exp(-abs(x));
              return g * (select(x < 0, 1, tail) / (1 + tail));
            }}(iter);
  return iter.output();
}

void logit_backward(at::TensorIteratorBase& iter, const at::Tensor& /*grad*/, const at::Tensor& /*self*/,
                    std::optional<double> eps) {
  const bool clamps = eps.value_or(-1) >= 0;
  Pointwise{"logit_backward", kFloats, [](Value grad, Value x, Value margin, Value outside) {
              return select(x < margin || x > 1 - margin, outside, grad / abs(x * (1 - x)));
            }}(iter, {clamps ? *eps : 0.0, clamps ? 0.0 : kNaN});
}

at::Tensor rrelu(const at::Tensor& self, at::Tensor& noise, const c10::Scalar& lower,
                 const c10::Scalar& upper, bool training, std::optional<at::Generator> generator) {
  TORCH_CHECK(self.sizes() == noise.sizes(), "rrelu: noise has shape ", noise.sizes(), ", not ",
              self.sizes());
  if (!training) return at::leaky_relu(self, (lower.toDouble() + upper.toDouble()) / 2);
  const ScalarType dtype = self.scalar_type();
  check_dtype("rrelu", dtype, kFloats);
  at::Tensor out = self.new_empty(self.sizes());
  Map map("rrelu", self);
  const Value x = map.input(self);
  const Value least = map.scalar(lower, compute_type(dtype));
  const Value most = map.scalar(upper, compute_type(dtype));
  const Output slopes = map.output(noise);
  const Output y = map.output(out);
  const Random random(map, generator);
  map.specialize(dtype);
  map.run([&] {
    const Value slope =
        select(x <= 0, cast(least + (most - least) * random.draw().uniform(x.type()), dtype), 1);
    slopes.store(slope);
    y.store(x * slope);
  });
  return out;
}

template <class Other>
void register_add_relu(torch::Library& m, const char* functional, const char* in_place) {
  m.impl(functional, [](const at::Tensor& self, const Other& other, const c10::Scalar& alpha) {
    return self.add(other, alpha).relu_();
  });
  m.impl(in_place, [](at::Tensor& self, const Other& other, const c10::Scalar& alpha) -> at::Tensor& {
    return self.add_(other, alpha).relu_();
  });
}

void register_rectifiers(torch::Library& m) {
  shared_kernels(m, {"relu", "relu_", "_prelu_kernel", "_prelu_kernel_backward"});
  pointwise<meta::structured_threshold>(
      m, "threshold", kRealNumbers,
      [](Value x, Value kept, Value limit, Value other) { return select(x <= limit, other, kept); });
  pointwise<meta::structured_threshold_backward>(
      m, "threshold_backward", kRealNumbers,
      [](Value x, Value grad, Value limit) { return select(x <= limit, 0, grad); });
  pointwise<meta::structured_leaky_relu>(m, "leaky_relu", kFloats,
                                         [](Value x, Value slope) { return leaky(x, x, slope); });
  pointwise<meta::structured_leaky_relu_backward>(
      m, "leaky_relu_backward", kFloats,
      [](Value x, Value grad, Value slope, Value /*is_result*/) { return leaky(x, grad, slope); });
  pointwise(native::prelu_stub, {"prelu", kFloats, [](Value x, Value slope) { return leaky(x, x, slope); }});
  pointwise(native::prelu_backward_stub, {"prelu_backward", kFloats, [](Value x, Value slope, Value grad) {
                                            return Values{leaky(x, grad, slope), select(x > 0, 0, x * grad)};
                                          }});
  unstructured(m, "rrelu_with_noise", rrelu);
  m.impl("rrelu_with_noise_",
         [](at::Tensor& self, at::Tensor& noise, const c10::Scalar& lower, const c10::Scalar& upper,
            bool training, std::optional<at::Generator> generator) -> at::Tensor& {
           return self.copy_(rrelu(self, noise, lower, upper, training, std::move(generator)));
         });
  register_add_relu<at::Tensor>(m, "_add_relu.Tensor", "_add_relu_.Tensor");
  register_add_relu<c10::Scalar>(m, "_add_relu.Scalar", "_add_relu_.Scalar");
  out_by_copy(m, "_add_relu.Tensor");
}

void register_piecewise(torch::Library& m) {
  shared_kernels(
      m, {"hardtanh", "hardtanh_", "hardtanh.out", "hardtanh_backward", "hardtanh_backward.grad_input",
          "hardswish", "hardswish_", "hardswish.out", "hardswish_backward"});
  pointwise(native::hardtanh_backward_stub,
            {"hardtanh_backward", kFloats, [](Value grad, Value x, Value low, Value high) {
               return select(x <= low || x >= high, 0, grad);
             }});
  pointwise<meta::structured_hardsigmoid>(m, "hardsigmoid", kFloats,
                                          [](Value x) { return clamp(x + 3, 0, 6) / 6; });
  pointwise<meta::structured_hardsigmoid_backward>(
      m, "hardsigmoid_backward", kFloats,
      [](Value grad, Value x) { return select(abs(x) < 3, grad * kHardsigmoidSlope, 0); });
  pointwise(native::hardswish_stub,
            {"hardswish", kFloats, [](Value x) { return x * clamp(x + 3, 0, 6) / 6; }});
  pointwise(native::hardswish_backward_stub, {"hardswish_backward", kFloats, hardswish_backward});
  pointwise<meta::structured_hardshrink>(m, "hardshrink", kFloats,
                                         [](Value x, Value limit) { return zero_within(x, x, limit); });
  pointwise<meta::structured_hardshrink_backward>(m, "hardshrink_backward", kFloats, zero_within);
  pointwise<meta::structured_softshrink>(m, "softshrink", kFloats, softshrink);
  pointwise<meta::structured_softshrink_backward>(m, "softshrink_backward", kFloats, zero_within);
}

void register_smooth(torch::Library& m) {
  shared_kernels(m, {"mish_backward", "glu_jvp", "glu_backward_jvp"});
  pointwise<meta::structured_sigmoid_backward>(m, "sigmoid_backward", kInexact,
                                               [](Value grad, Value y) { return grad * conj((1 - y) * y); });
  pointwise<meta::structured_tanh_backward>(m, "tanh_backward", kInexact,
                                            [](Value grad, Value y) { return grad * conj(1 - y * y); });
  structured<meta::structured_logit_backward>(m, "logit_backward", logit_backward);
  structured<meta::structured_gelu>(m, "gelu", gelu);
  structured<meta::structured_gelu_backward>(m, "gelu_backward", gelu_backward);
  pointwise<meta::structured_silu>(m, "silu", kInexact, [](Value x) { return x / (1 + exp(-x)); });
  pointwise<meta::structured_silu_backward>(m, "silu_backward", kInexact, silu_backward);
  pointwise<meta::structured_mish>(m, "mish", kFloats, [](Value x) { return x * mish_gate(x); });
  pointwise(native::mish_backward_stub, {"mish_backward", kFloats, mish_backward});
  pointwise<meta::structured_elu>(m, "elu", kFloats, elu);
  pointwise<meta::structured_elu_backward>(m, "elu_backward", kFloats, elu_backward);
  pointwise<meta::structured_softplus>(m, "softplus", kFloats, softplus);
  pointwise<meta::structured_softplus_backward>(m, "softplus_backward", kFloats, softplus_backward);
  unstructured(m, "log_sigmoid_forward", log_sigmoid);
  unstructured(m, "log_sigmoid_backward", log_sigmoid_backward);
  structured<meta::structured_glu>(m, "glu", glu);
  unstructured(m, "glu_backward", glu_backward);
  pointwise(native::glu_jvp_stub, {"glu_jvp", kFloats, glu_jvp});
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  register_rectifiers(m);
  register_piecewise(m);
  register_smooth(m);
}

}  // namespace torch_vk::activation_ops
