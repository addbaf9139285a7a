// Sums, products, quotients and powers.
#include <ATen/native/BinaryOps.h>
#include <ATen/native/LinearAlgebra.h>

#include "engines/elementwise/pointwise.h"
#include "ops/pointwise/half_scalars.h"

namespace torch_vk::arithmetic_ops {
namespace {

namespace meta = at::meta;

using Iterator = at::TensorIteratorBase;

// With one rounding, as the CPU's vector code does it.
Value fused(Value a, Value b, Value c) { return a.is_float() ? fma(a, b, c) : a * b + c; }

// The CPU multiplies by a complex 1 too, which spreads an infinite part to the other one as NaN.
bool can_skip_scale(const Iterator& iter, const c10::Scalar& alpha) {
  return alpha.isBoolean() ? alpha.toBool() : alpha.equal(1) && !c10::isComplexType(iter.common_dtype());
}

void add(Iterator& iter, const at::Tensor& /*self*/, const at::Tensor& /*other*/, const c10::Scalar& alpha) {
  if (can_skip_scale(iter, alpha)) {
    Pointwise{"add", kAll, plus}(iter);
  } else {
    Pointwise{"add", kAll, [](Value a, Value b, Value scale) { return fused(b, scale, a); }}(
        iter, rounded_to(iter.common_dtype(), alpha));
  }
}

void sub(Iterator& iter, const at::Tensor& self, const at::Tensor& other, const c10::Scalar& alpha) {
  if (can_skip_scale(iter, alpha)) {
    Pointwise{"sub", kNumbers, [](Value a, Value b) { return a - b; }}(iter);
  } else {
    add(iter, self, other, -alpha);
  }
}

// Whether C's remainder lies on the other side of zero from Python's.
Value needs_wrap(Value rest, Value divisor) { return rest != 0 && (rest < 0) != (divisor < 0); }

Value fmod(Value a, Value b) {
  check_divisor(b);
  return a % b;
}

Value remainder(Value a, Value b) {
  const Value rest = fmod(a, b);
  return select(needs_wrap(rest, b), rest + b, rest);
}

Value trunc_divide(Value a, Value b) {
  check_divisor(b);
  return trunc(a.is_float() ? cast(a / b, formula_dtype()) : a / b);
}

// Python's: floor(a / b) would be wrong where the quotient rounds up to a whole number.
Value floor_divide(Value a, Value b) {
  const Value rest = fmod(a, b);
  if (a.is_integral()) return a / b - needs_wrap(rest, b);
  const Value quotient = select(b == 0, a, a - rest) / b;
  const Value nearly_whole = quotient - needs_wrap(rest, b);
  const Value whole = floor(nearly_whole) + (nearly_whole - floor(nearly_whole) > 0.5);
  return select(b == 0, quotient,
                select(nearly_whole == 0, select(signbit(a) != signbit(b), -0.0, 0.0), whole));
}

const Pointwise kTrueDivide{"div", kInexact, [](Value a, Value b) { return a / b; },
                            Pointwise::kSecondUnrounded};
const Pointwise kTruncDivide{"div", kRealNumbers, trunc_divide};
// Here the CPU does not round the quotient to a half type before it truncates.
const Pointwise kTruncDivideByNumber{"div", kFloats, [](Value a, Value b) { return trunc(a / b); },
                                     Pointwise::kSecondUnrounded};
const Pointwise kFloorDivide{"floor_divide", kRealNumbers, floor_divide, Pointwise::kSecondUnrounded};

void divide(Iterator& iter, const at::Tensor& /*self*/, const at::Tensor& /*other*/,
            std::optional<std::string_view> mode) {
  if (mode != "trunc") return (mode ? kFloorDivide : kTrueDivide)(iter);
  const bool by_number = c10::isReducedFloatingType(iter.common_dtype()) && iter.is_scalar(2);
  (by_number ? kTruncDivideByNumber : kTruncDivide)(iter);
}

Value power(Value base, Value exponent) { return pow(base, exponent); }

// The CPU has these special cases too. The roots, which it lacks for float16, differ from pow at -0 and -inf.
void power_of_scalar(Iterator& iter, const at::Tensor& /*self*/, const c10::Scalar& exponent) {
  static const std::array<std::pair<double, PointwiseFormula>, 8> kSpecial{{
      {0, [](Value /*x*/) -> Value { return 1; }},
      {1, [](Value x) { return x; }},
      {2, [](Value x) { return x * x; }},
      {3, [](Value x) { return x * x * x; }},
      {0.5, [](Value x) { return sqrt(x); }},
      {-0.5, [](Value x) { return 1 / sqrt(x); }},
      {-1, [](Value x) { return 1 / x; }},
      {-2, [](Value x) { return 1 / (x * x); }},
  }};
  const auto special =
      std::ranges::find_if(kSpecial, [&](const auto& it) { return exponent.toComplexDouble() == it.first; });
  const ScalarType dtype = iter.common_dtype();
  if (special != kSpecial.end() && (dtype != c10::kHalf || std::abs(special->first) != 0.5)) {
    Pointwise{"pow", kAll, special->second}(iter);
  } else if (dtype == c10::kFloat) {
    // The CPU takes an exponent beyond float32's range, which then acts as an infinite one.
    Pointwise{"pow", kNumbers, power}(iter, c10::Scalar(static_cast<float>(exponent.toDouble())));
  } else {
    Pointwise{"pow", kNumbers, power}(iter, rounded_to(dtype, exponent));
  }
}

// From the nearer end, so that both ends are exact.
Value lerp(Value start, Value end, Value weight) {
  const Value near_start = weight.is_complex() ? squared_magnitude(weight) < 0.25 : abs(weight) < 0.5;
  return fused(select(near_start, weight, weight - 1), end - start, select(near_start, start, end));
}

// As in a matrix product, a beta of 0 hides even NaN. The CPU rounds each step.
Value add_outer_product(Value x, Value row, Value column, Value beta, Value alpha) {
  const auto rounded = [](Value it) { return cast(it, formula_dtype()); };
  const Value product = rounded(rounded(alpha * row) * column);
  return select(beta == 0, product, rounded(beta * x) + product);
}

void addr(at::TensorIterator& iter, const c10::Scalar& beta, const c10::Scalar& alpha) {
  Pointwise{"addr", kAll, add_outer_product}(
      iter, {rounded_to(iter.dtype(), beta), rounded_to(iter.dtype(), alpha)});
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  structured<meta::structured_add_Tensor>(m, "add.Tensor", add);
  structured<meta::structured_sub_Tensor>(m, "sub.Tensor", sub);
  pointwise<meta::structured_mul_Tensor>(m, "mul.Tensor", {"mul", kAll, times, Pointwise::kSecondUnrounded});
  pointwise<meta::structured_div_Tensor>(m, "div.Tensor", kTrueDivide);
  structured<meta::structured_div_Tensor_mode>(m, "div.Tensor_mode", divide);
  pointwise<meta::structured_fmod_Tensor>(m, "fmod.Tensor", kRealNumbers, fmod);
  pointwise<meta::structured_remainder_Tensor>(m, "remainder.Tensor", kRealNumbers, remainder);
  pointwise(at::native::div_floor_stub, kFloorDivide);

  pointwise<meta::structured_pow_Tensor_Tensor>(m, "pow.Tensor_Tensor", kNumbers, power);
  structured<meta::structured_pow_Tensor_Scalar>(m, "pow.Tensor_Scalar", power_of_scalar);
  structured<at::native::structured_pow_Scalar_out>(m, "pow.Scalar");

  pointwise<meta::structured_lerp_Scalar>(m, "lerp.Scalar", kInexact, lerp);
  pointwise<meta::structured_lerp_Tensor>(m, "lerp.Tensor", kInexact, lerp);
  pointwise<meta::structured_addcmul>(
      m, "addcmul", kNumbers, [](Value x, Value a, Value b, Value scale) { return fused(scale * a, b, x); });
  pointwise<meta::structured_addcdiv>(
      m, "addcdiv", kInexact, [](Value x, Value a, Value b, Value scale) { return x + scale * a / b; });

  set_stub(at::native::addr_stub, addr);

  shared_kernels(m, {"addr", "addr.out", "rsub.Tensor", "remainder.Scalar_Tensor", "floor_divide",
                     "floor_divide_.Tensor", "floor_divide.out"});
}

}  // namespace torch_vk::arithmetic_ops
