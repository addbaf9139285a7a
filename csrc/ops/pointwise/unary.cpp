// Elementwise operators of one tensor.
#include <ATen/native/UnaryOps.h>

#include <numbers>

#include "engines/elementwise/pointwise.h"
#include "expr/complex.h"

namespace torch_vk::unary_ops {
namespace {

namespace meta = at::meta;
namespace native = at::native;

Value sign(Value x) { return convert(x > 0, c10::kInt) - convert(x < 0, c10::kInt); }

Value sgn(Value x) {
  if (!x.is_complex()) return sign(x);
  const Value moderate = x * complex::moderating_scale(x, real(x).type());
  return select(x == 0, 0, moderate / abs(moderate));
}

Value angle(Value x) {
  if (x.is_complex()) return atan2(imag(x), real(x));
  return select(isnan(x), x, select(x < 0, convert(std::numbers::pi, x.type()), 0));
}

Value sinc(Value x) { return select(x == 0, 1, sin(std::numbers::pi * x) / (std::numbers::pi * x)); }

void round_decimals(at::TensorIteratorBase& iter, const at::Tensor& /*self*/, int64_t decimals) {
  const PointwiseFormula finer = [](Value x, Value scale) { return round(x * scale) / scale; };
  const PointwiseFormula coarser = [](Value x, Value scale) { return round(x / scale) * scale; };
  Pointwise{"round", kFloats, decimals < 0 ? coarser : finer}(iter, {std::pow(10.0, std::abs(decimals))});
}

// The CPU rounds each step to a half type, so a small margin leaves logit(1) infinite.
void logit(at::TensorIteratorBase& iter, const c10::Scalar& eps) {
  Pointwise{"logit", kFloats, [](Value x, Value margin) {
              const auto rounded = [](Value it) { return cast(it, formula_dtype()); };
              const Value low = rounded(margin);
              const Value high = rounded(1 - low);
              x = select(margin < 0, x, select(x < low, low, select(x > high, high, x)));
              return log(rounded(x / rounded(1 - x)));
            }}(iter, eps);
}

void nan_to_num(at::TensorIteratorBase& iter, std::optional<double> nan, std::optional<double> above,
                std::optional<double> below) {
  const ScalarType part = c10::toRealValueType(iter.dtype());
  const double largest = AT_DISPATCH_FLOATING_TYPES_AND2(c10::kHalf, c10::kBFloat16, part, "nan_to_num", [] {
    return static_cast<double>(std::numeric_limits<scalar_t>::max());
  });
  Map map("nan_to_num", iter.output_base());
  const Value x = map.input(*input_of(iter, 0));
  const Value for_nan = map.cast_scalar(nan.value_or(0), part);
  const Value for_above = map.cast_scalar(above.value_or(largest), part);
  const Value for_below = map.cast_scalar(below.value_or(-largest), part);
  const Output y = map.output(iter.output_base());
  map.run([&] {
    const auto mend = [&](Value v) {
      return select(isnan(v), for_nan, select(isinf(v), select(v > 0, for_above, for_below), v));
    };
    y.store(x.is_complex() ? make_complex(mend(real(x)), mend(imag(x))) : mend(x));
  });
}

Values frexp(Value x) { return {call("frexp_mantissa", x), binary_exponent(x)}; }

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  pointwise<meta::structured_neg>(m, "neg", kNumbers, [](Value x) { return -x; });
  pointwise<meta::structured_bitwise_not>(m, "bitwise_not", kIntegral, [](Value x) { return ~x; });
  pointwise<meta::structured_reciprocal>(m, "reciprocal", kInexact, [](Value x) { return 1 / x; });
  pointwise<meta::structured_sign>(m, "sign", kOrdered, sign);
  pointwise<meta::structured_sgn>(m, "sgn", kAll, sgn);
  pointwise<meta::structured_signbit>(m, "signbit", kOrdered, [](Value x) { return signbit(x); });
  pointwise<meta::structured_isposinf>(m, "isposinf", kOrdered, [](Value x) { return isinf(x) && x > 0; });
  pointwise<meta::structured_isneginf>(m, "isneginf", kOrdered, [](Value x) { return isinf(x) && x < 0; });

  pointwise<meta::structured_floor>(m, "floor", kRealNumbers, [](Value x) { return floor(x); });
  pointwise<meta::structured_ceil>(m, "ceil", kRealNumbers, [](Value x) { return ceil(x); });
  pointwise<meta::structured_trunc>(m, "trunc", kRealNumbers, [](Value x) { return trunc(x); });
  pointwise<meta::structured_round>(m, "round", kRealNumbers, [](Value x) { return round(x); });
  pointwise<meta::structured_frac>(m, "frac", kFloats, [](Value x) { return x - trunc(x); });
  structured<meta::structured_round_decimals>(m, "round.decimals", round_decimals);

  pointwise<meta::structured_sqrt>(m, "sqrt", kInexact, [](Value x) { return sqrt(x); });
  pointwise<meta::structured_rsqrt>(m, "rsqrt", kInexact, [](Value x) { return 1 / sqrt(x); });
  pointwise<meta::structured_exp>(m, "exp", kInexact, [](Value x) { return exp(x); });
  pointwise<meta::structured_exp2>(m, "exp2", kInexact, [](Value x) { return exp2(x); });
  pointwise<meta::structured_expm1>(m, "expm1", kInexact, [](Value x) { return expm1(x); });
  pointwise<meta::structured_log>(m, "log", kInexact, [](Value x) { return log(x); });
  pointwise<meta::structured_log2>(m, "log2", kInexact, [](Value x) { return log2(x); });
  pointwise<meta::structured_log10>(m, "log10", kInexact, [](Value x) { return log10(x); });
  pointwise<meta::structured_log1p>(m, "log1p", kInexact, [](Value x) { return log1p(x); });
  pointwise<meta::structured_sigmoid>(m, "sigmoid", kInexact, sigmoid);
  pointwise<meta::structured_sin>(m, "sin", kInexact, [](Value x) { return sin(x); });
  pointwise<meta::structured_cos>(m, "cos", kInexact, [](Value x) { return cos(x); });
  pointwise<meta::structured_tan>(m, "tan", kInexact, [](Value x) { return tan(x); });
  pointwise<meta::structured_asin>(m, "asin", kInexact, [](Value x) { return asin(x); });
  pointwise<meta::structured_acos>(m, "acos", kInexact, [](Value x) { return acos(x); });
  pointwise<meta::structured_atan>(m, "atan", kInexact, [](Value x) { return atan(x); });
  pointwise<meta::structured_sinh>(m, "sinh", kInexact, [](Value x) { return sinh(x); });
  pointwise<meta::structured_cosh>(m, "cosh", kInexact, [](Value x) { return cosh(x); });
  pointwise<meta::structured_tanh>(m, "tanh", kInexact, [](Value x) { return tanh(x); });
  pointwise<meta::structured_asinh>(m, "asinh", kInexact, [](Value x) { return asinh(x); });
  pointwise<meta::structured_acosh>(m, "acosh", kInexact, [](Value x) { return acosh(x); });
  pointwise<meta::structured_atanh>(m, "atanh", kInexact, [](Value x) { return atanh(x); });
  pointwise<meta::structured_sinc>(m, "sinc", kInexact, sinc);
  pointwise<meta::structured_erf>(m, "erf", kFloats, [](Value x) { return erf(x); });
  pointwise<meta::structured_erfc>(m, "erfc", kFloats, [](Value x) { return erfc(x); });
  pointwise<meta::structured_erfinv>(m, "erfinv", kFloats, erfinv);
  pointwise<meta::structured_lgamma>(m, "lgamma", kFloats, [](Value x) { return lgamma(x); });
  pointwise<meta::structured_digamma>(m, "digamma", kFloats, digamma);

  pointwise(native::abs_stub, {"abs", kNumbers, [](Value x) { return abs(x); }});
  pointwise(native::angle_stub, {"angle", kInexact, angle});
  pointwise(native::conj_physical_stub, {"conj_physical", kAll, [](Value x) { return conj(x); }});
  pointwise(native::logical_not_stub, {"logical_not", kAll, [](Value x) { return !x; }});
  pointwise(native::frexp_stub, {"frexp", kFloats, frexp});
  set_stub(native::logit_stub, logit);
  set_stub(native::nan_to_num_stub, nan_to_num);
  shared_kernels(m, {"abs.out", "angle", "angle.out", "conj_physical.out", "logical_not.out",
                     "frexp.Tensor_out", "isnan", "logit", "logit_", "logit.out", "nan_to_num.out"});
}

}  // namespace torch_vk::unary_ops
