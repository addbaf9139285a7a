// The orthogonal polynomials of torch.special. A degree is truncated, and a negative one gives 0.
#include "engines/elementwise/pointwise.h"

namespace torch_vk::special_polynomial_ops {
namespace {

namespace meta = at::meta;

// Degree k + 1, from degrees k and k - 1.
using Step = c10::function_ref<Value(Value k, Value current, Value previous)>;

// One thread takes all the steps, and a GPU's watchdog would end a longer run.
constexpr int kMostSteps = 1 << 20;

// A degree that is no int64 counts as negative, as on x86.
Value is_valid(Value degree) { return degree > -1 && degree < 0x1p63; }

// From 1 and `linear`. Overflow soon turns into NaN, which ends the loop.
Value recur(Value degree, Value linear, Step step) {
  degree = select(is_valid(degree), degree, 0);
  const Value count = convert(minimum(degree, kMostSteps), c10::kInt);
  Variable previous(convert(1, linear.type()));
  Variable current(linear);
  loop(1, count, [&](Value k) {
    break_if(isnan(current));
    const Value next = step(convert(k, linear.type()), current, previous);
    previous = current;
    current = next;
  });
  fault_unless(degree <= kMostSteps || isnan(current), "special polynomial: the degree is above 2^20");
  return select(count == 0, 1, current);
}

Value zero_unless_valid(Value degree, Value result) { return select(is_valid(degree), result, 0); }

Value alternating(Value degree) { return select(trunc(degree / 2) * 2 == trunc(degree), 1, -1); }

enum Kind : uint8_t { kT, kU, kV, kW };

Value chebyshev_inside(Kind kind, Value x, Value n) {
  const Value angle = acos(x);
  if (kind == kT) return cos(n * angle);
  if (kind == kU) return sin((n + 1) * angle) / sin(angle);
  if (kind == kV) return cos((n + 0.5) * angle) / cos(angle * 0.5);
  return sin((n + 0.5) * angle) / sin(angle * 0.5);
}

Value chebyshev_at_end(Kind kind, Value x, Value n) {
  const Value right = kind == kU ? n + 1 : kind == kW ? 2 * n + 1 : Value(1);
  const Value left = kind == kU ? n + 1 : kind == kV ? 2 * n + 1 : Value(1);
  return select(x > 0, right, left * alternating(n));
}

// On [-1, 1] a closed form saves the steps of a high degree.
template <Kind kKind>
Value chebyshev(Value x, Value degree) {
  const Value n = trunc(degree);
  const Value closed = n > 8 && abs(x) <= 1;
  const Value twice = x + x;
  const Value linear = kKind == kT ? x : kKind == kU ? twice : kKind == kV ? twice - 1 : twice + 1;
  const Value stepped = recur(select(closed, 0, n), linear, [&](Value /*k*/, Value now, Value before) {
    return multiply_add(twice, now, -before);
  });
  const auto closed_form = [&] {
    return select(abs(x) == 1, chebyshev_at_end(kKind, x, n), chebyshev_inside(kKind, x, n));
  };
  return zero_unless_valid(degree, value_if(closed, closed_form, stepped));
}

template <Kind kKind>
Value shifted_chebyshev(Value x, Value degree) {
  return chebyshev<kKind>(x + x - 1, degree);
}

// He for a scale of 1, and H for 2.
template <int kScale>
Value hermite(Value x, Value degree) {
  const auto step = [&](Value k, Value now, Value before) {
    return multiply_add(kScale * x, now, -kScale * k * before);
  };
  return zero_unless_valid(degree, recur(degree, kScale * x, step));
}

Value laguerre(Value x, Value degree) {
  const auto step = [&](Value k, Value now, Value before) {
    return multiply_add(k + k + (1 - x), now, -k * before) / (k + 1);
  };
  return zero_unless_valid(degree, recur(select(x == 0, 0, degree), 1 - x, step));
}

Value legendre(Value x, Value degree) {
  const auto step = [&](Value k, Value now, Value before) {
    return multiply_add((k + k + 1) * x, now, -k * before) / (k + 1);
  };
  const Value at_end = abs(x) == 1;
  const Value stepped = recur(select(at_end, 0, degree), x, step);
  return zero_unless_valid(degree, select(at_end && x < 0, alternating(degree), stepped));
}

// For the watchdog. A degree that lies on the device may be any.
int64_t most_steps(const at::Tensor& degree) {
  constexpr double kFewestSteps = 2;  // which keeps it out of fused kernels, whose degrees are not known
  const double known = degree.is_cpu() && degree.dim() == 0 ? degree.item<double>() : kMostSteps;
  return static_cast<int64_t>(std::isnan(known) ? kFewestSteps
                                                : std::clamp<double>(known, kFewestSteps, kMostSteps));
}

template <class Meta>
void polynomial(torch::Library& library, const char* name, PointwiseFormula formula) {
  structured<Meta>(library, name,
                   [=](at::TensorIteratorBase& iter, const at::Tensor& /*x*/, const at::Tensor& degree) {
                     Pointwise{name, kFloats, formula, Pointwise::kRounded, most_steps(degree)}(iter);
                   });
}

}  // namespace

#define POLYNOMIAL(name, formula) polynomial<meta::structured_special_##name>(m, "special_" #name, formula)

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  POLYNOMIAL(chebyshev_polynomial_t, chebyshev<kT>);
  POLYNOMIAL(chebyshev_polynomial_u, chebyshev<kU>);
  POLYNOMIAL(chebyshev_polynomial_v, chebyshev<kV>);
  POLYNOMIAL(chebyshev_polynomial_w, chebyshev<kW>);
  POLYNOMIAL(shifted_chebyshev_polynomial_t, shifted_chebyshev<kT>);
  POLYNOMIAL(shifted_chebyshev_polynomial_u, shifted_chebyshev<kU>);
  POLYNOMIAL(shifted_chebyshev_polynomial_v, shifted_chebyshev<kV>);
  POLYNOMIAL(shifted_chebyshev_polynomial_w, shifted_chebyshev<kW>);
  POLYNOMIAL(hermite_polynomial_h, hermite<2>);
  POLYNOMIAL(hermite_polynomial_he, hermite<1>);
  POLYNOMIAL(laguerre_polynomial_l, laguerre);
  POLYNOMIAL(legendre_polynomial_p, legendre);
}

#undef POLYNOMIAL

}  // namespace torch_vk::special_polynomial_ops
