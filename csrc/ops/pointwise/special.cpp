// The functions of torch.special that go beyond the elementary ones.
#include <ATen/native/UnaryOps.h>

#include <numbers>

#include "engines/elementwise/pointwise.h"

namespace torch_vk::special_ops {
namespace {

namespace meta = at::meta;
using std::numbers::pi;

// These functions exist in shaders/numeric/ for float64 only. Narrower types round its result.
Value via_float64(const char* name, const Values& arguments) {
  Values wide;
  for (const Value& argument : arguments) wide.push_back(convert(argument, c10::kDouble));
  return convert(call(name, wide), common_type(arguments));
}

template <size_t kLength>
struct Name {
  consteval Name(const char (&given)[kLength]) { std::copy_n(given, kLength, text); }
  char text[kLength]{};
};

template <Name kName>
Value unary(Value x) {
  return via_float64(kName.text, {x});
}

template <Name kName>
Value binary(Value a, Value b) {
  return via_float64(kName.text, {a, b});
}

Value entr(Value x) { return select(x < 0, -kInfinity, select(x == 0, 0, -x * log(x))); }

// The CPU rounds a half type's logarithm before the product.
Value xlog1py(Value x, Value y) {
  return select(x == 0 && !isnan(y), 0, x * cast(log1p(y), formula_dtype()));
}

Value spherical_bessel_j0(Value x) { return select(isinf(x), 0, select(abs(x) < 1e-9, 1, sin(x) / x)); }

// Rounding pi x, as the CPU does, makes the poles below zero large but finite.
Value trigamma(Value x) {
  const Value reflect = x < 0.5;
  const Value sum = via_float64("zeta", {2, select(reflect, 1 - x, x)});
  return select(reflect, pi * pi / square(sin(pi * x)) - sum, sum);
}

void polygamma(at::TensorIteratorBase& iter, int64_t n, const at::Tensor& /*self*/) {
  if (n < 2) return Pointwise{"polygamma", kFloats, n == 0 ? digamma : trigamma}(iter);
  const PointwiseFormula higher = [](Value x, Value order) {
    return via_float64("lgamma_derivative", {order + 1, x});
  };
  Pointwise{"polygamma", kFloats, higher}(iter, {n});
}

// I0(height) / I0(beta), through the scaled function, because I0 itself overflows early.
Value kaiser_window(Value position, Value length, Value beta) {
  const Value offset = 2 * convert(position, c10::kDouble) / (length - 1) - 1;
  const Value peak = abs(convert(beta, c10::kDouble));
  const Value height = peak * sqrt(abs(1 - square(offset)));
  return convert(exp(height - peak) * call("bessel_i0e", height) / call("bessel_i0e", peak), position.type());
}

}  // namespace

#define SPECIAL(name, formula) pointwise<meta::structured_##name>(m, #name, kFloats, formula)

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  SPECIAL(special_entr, entr);
  SPECIAL(special_xlog1py, xlog1py);
  SPECIAL(special_erfcx, unary<"erfcx">);
  SPECIAL(special_ndtri, unary<"ndtri">);
  SPECIAL(special_log_ndtr, unary<"log_ndtr">);

  SPECIAL(igamma, binary<"igamma">);
  SPECIAL(igammac, binary<"igammac">);
  SPECIAL(special_zeta, binary<"zeta">);
  structured<meta::structured_polygamma>(m, "polygamma", polygamma);
  shared_kernels(m, {"mvlgamma.out"});

  SPECIAL(i0, unary<"bessel_i0">);
  SPECIAL(special_i0e, unary<"bessel_i0e">);
  SPECIAL(special_i1, unary<"bessel_i1">);
  SPECIAL(special_i1e, unary<"bessel_i1e">);
  SPECIAL(special_modified_bessel_i0, unary<"bessel_i0">);
  SPECIAL(special_modified_bessel_i1, unary<"bessel_i1">);
  SPECIAL(special_modified_bessel_k0, unary<"bessel_k0">);
  SPECIAL(special_modified_bessel_k1, unary<"bessel_k1">);
  SPECIAL(special_scaled_modified_bessel_k0, unary<"bessel_k0e">);
  SPECIAL(special_scaled_modified_bessel_k1, unary<"bessel_k1e">);
  SPECIAL(special_bessel_j0, unary<"bessel_j0">);
  SPECIAL(special_bessel_j1, unary<"bessel_j1">);
  SPECIAL(special_bessel_y0, unary<"bessel_y0">);
  SPECIAL(special_bessel_y1, unary<"bessel_y1">);
  SPECIAL(special_spherical_bessel_j0, spherical_bessel_j0);
  SPECIAL(special_airy_ai, unary<"airy_ai">);
  pointwise(at::native::kaiser_window_stub, {"kaiser_window", kFloats, kaiser_window});
}

#undef SPECIAL

}  // namespace torch_vk::special_ops
