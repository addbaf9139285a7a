// Elementary functions of complex numbers. Branch cuts, infinities and NaN follow Annex G of the C
// standard, as the CPU's do. Each real function is called once where possible, because drivers
// inline them all.
#include <numbers>

#include "expr/complex.h"
#include "expr/functions.h"

namespace torch_vk::complex {
namespace {

using std::numbers::ln2;

// Beyond this, exp(x) is formed as a square, so that a small sine can keep the product finite.
constexpr double kNearOverflow = 80;

// The functions of the circle are their hyperbolic relatives with the two parts swapped.
Value swapped(Value z) { return make_complex(imag(z), real(z)); }

Value scaled(Value z, Value power) { return make_complex(ldexp(real(z), power), ldexp(imag(z), power)); }

Value log_of_power_of_two(Value power, Value like) { return convert(power, like.type()) * ln2; }

Value with_sign_of_product(Value x, Value other) { return select(signbit(other), -x, x); }

// Replaces an infinite number with a large one in the same direction.
Value finite_direction(Value z) {
  const auto direction = [](Value x) { return copysign(select(isinf(x), 0x1p59, 0.0), x); };
  return select(isinf(z), make_complex(direction(real(z)), direction(imag(z))), z);
}

Value complex_sqrt(Value z) {
  const Value power = binary_exponent(largest_part(z)) >> 1;
  const Value unit = scaled(z, -2 * power);
  const Value root = ldexp(sqrt((abs(real(unit)) + sqrt(squared_magnitude(unit))) * 0.5), power);
  const Value large = select(isinf(z), kInfinity, root);
  const Value small = select(isinf(imag(z)) || large == 0, large, abs(imag(z)) / ldexp(large, 1));
  const Value left = real(z) < 0;
  return make_complex(select(left, small, large), copysign(select(left, large, small), imag(z)));
}

Value complex_exp(Value z) {
  const Value x = real(z);
  const Value y = imag(z);
  const Value large = x > kNearOverflow;
  const Value first = exp(select(large, ldexp(x, -1), x));
  const Value second = select(large, first, 1);
  const Value no_direction = isinf(x) && !isfinite(y);
  const Value re = select(no_direction, first, first * cos(y) * second);
  const Value im = first * sin(y) * second;
  return make_complex(re, select(y == 0 || (no_direction && x < 0), copysign(0, y), im));
}

Value complex_expm1(Value z) {
  const Value sine = sin(imag(z));
  const Value cosine = cos(imag(z));
  const Value versine = select(cosine > 0, square(sine) / (1 + cosine), 1 - cosine);
  return make_complex(expm1(real(z)) * cosine - versine, exp(real(z)) * sine);
}

// log(z), given |z|^2 - 1 where the caller knows it better than z's parts tell.
Value logarithm(Value z, Value excess_is_known = false, Value known_excess = 0) {
  const Value large = largest_part(z);
  const Value power = select(large >= 0.5 && large < 2, 0, binary_exponent(large));
  const Value a = ldexp(large, -power);
  const Value b = ldexp(minimum(abs(real(z)), abs(imag(z))), -power);
  const Value excess = select(excess_is_known, known_excess, (a - 1) * (a + 1) + square(b));
  const Value re = log_of_power_of_two(power, a) + ldexp(log1p(excess), -1);
  return make_complex(select(isinf(z), kInfinity, re), atan2(imag(z), real(z)));
}

Value complex_log1p(Value z) {
  const Value result = logarithm(z + 1, largest_part(z) < 0.5, real(z) * (2 + real(z)) + square(imag(z)));
  return select(isnan(z), make_complex(kNaN, kNaN), select(z == 0, z, result));
}

struct Hyperbolic {
  Value sinh;
  Value cosh;
  Value decay;  // exp(-x)
};

// For x >= 0, from exp(x) - 1.
Hyperbolic hyperbolic(Value growth) {
  const Value decay = 1 / (growth + 1);
  const Value sinh = ldexp(growth + growth * decay, -1);
  return {sinh, sinh + decay, decay};
}

// sinh(z) if `odd`, else cosh(z).
Value sinh_or_cosh(Value z, bool odd) {
  const Value x = real(z);
  const Value y = imag(z);
  const Value large = abs(x) > kNearOverflow;
  const Value growth = expm1(select(large, ldexp(abs(x), -1), abs(x)));
  const Hyperbolic moderate = hyperbolic(growth);
  const Value sinh = copysign(select(large, ldexp(growth, -1), moderate.sinh), x);
  const Value cosh = select(large, ldexp(growth, -1), moderate.cosh);
  // A zero factor wins over an infinity or NaN in the other.
  const auto product = [&, second = select(large, growth, 1)](Value a, Value b) {
    return select(a == 0 || b == 0, with_sign_of_product(copysign(0, a), b), a * b * second);
  };
  const Value re = select(isinf(x) && !isfinite(y), kInfinity, product(odd ? sinh : cosh, cos(y)));
  return make_complex(re, product(odd ? cosh : sinh, sin(y)));
}

// Kahan's formula, which neither cancels near the poles nor overflows.
Value complex_tanh(Value z) {
  const Value x = real(z);
  const Value y = imag(z);
  const Value tangent = tan(select(isinf(x) && !isfinite(y), copysign(0, y), y));
  const Value secant_squared = 1 + square(tangent);
  const auto [sinh, cosh, decay] = hyperbolic(expm1(abs(x)));
  const Value saturated = abs(x) > 20 && !isnan(tangent);
  const Value weighted = secant_squared * sinh;
  const Value denominator = select(saturated, secant_squared, 1 + weighted * sinh);
  const Value re = select(saturated, 1, weighted * cosh / denominator);
  const Value im = select(saturated, square(ldexp(decay, 1)), 1) * (tangent / denominator);
  return make_complex(select(x == 0, x, copysign(re, x)), select(y == 0, y, im));
}

// asin(z) if `sine`, else acos(z), by Kahan's products of the roots of 1 - z and 1 + z.
Value asin_or_acos(Value z, bool sine) {
  const Value shrink = select(largest_part(z) > 0x1p100, 2, 0);  // keeps those products finite
  const Value w = scaled(finite_direction(z), -shrink);
  const Value minus = complex_sqrt(make_complex(1 - real(w), -imag(w)));
  const Value plus = complex_sqrt(w + 1);
  const Value angle = sine ? atan2(real(w), real(minus) * real(plus) - imag(minus) * imag(plus))
                           : ldexp(atan2(real(minus), real(plus)), 1);
  const Value area = asinh(abs(real(minus) * imag(plus) - imag(minus) * real(plus)));
  const Value height = select(isinf(z), kInfinity, area + log_of_power_of_two(shrink, area));
  const Value on_axis = sine ? real(z) : convert(std::numbers::pi / 2, area.type());
  const Value re = select(real(z) == 0, on_axis, select(isnan(z), kNaN, angle));
  return make_complex(re, copysign(height, sine ? imag(z) : -imag(z)));
}

Value complex_acosh(Value z) {
  const Value arc = asin_or_acos(z, false);
  return make_complex(abs(imag(arc)), copysign(real(arc), imag(z)));
}

Value complex_atanh(Value z) {
  // Scaling keeps the squares in range. Far out the real part falls as 1 / z, and beside the poles
  // at 1 and -1 it grows as -log(y) / 2.
  const Value direction = finite_direction(z);
  const Value shrink = maximum(binary_exponent(largest_part(direction)) - 60, 0);
  const Value x = ldexp(abs(real(direction)), -shrink);
  const Value stretch = select(x == 1, maximum(-58 - binary_exponent(imag(z)), 0), 0);
  const Value y = ldexp(imag(direction), stretch - shrink);
  const Value gap = 1 - x;
  const Value y_squared = square(y);
  const Value logarithm = log1p(ldexp(x, 2) / (square(gap) + y_squared));
  const Value re = ldexp(logarithm + log_of_power_of_two(2 * stretch, x), -2 - shrink);
  const Value im = ldexp(atan2(ldexp(y, 1), gap * (1 + x) - y_squared), -1);
  return make_complex(copysign(select(isinf(z) || real(z) == 0, 0, re), real(z)),
                      select(isnan(imag(z)), kNaN, im));
}

// C's product: an infinite factor makes it infinite, even where the plain formula gives NaN twice.
Value product_keeping_infinity(Value a, Value b) {
  const auto direction = [](Value z) {
    const auto part = [&](Value x) {
      return select(isinf(z), copysign(isinf(x), x), select(isnan(x), 0, x));
    };
    return make_complex(part(real(z)), part(imag(z)));
  };
  const Value plain = a * b;
  const Value lost = isnan(real(plain)) && isnan(imag(plain)) && (isinf(a) || isinf(b));
  return select(lost, direction(a) * direction(b) * kInfinity, plain);
}

}  // namespace

Value pow(Value base, Value exponent) {
  return complex_exp(product_keeping_infinity(exponent, logarithm(base)));
}

Value apply(std::string_view name, Value z) {
  if (name == "sqrt") return complex_sqrt(z);
  if (name == "exp") return complex_exp(z);
  if (name == "exp2") return complex_exp(z * ln2);
  if (name == "expm1") return complex_expm1(z);
  if (name == "log") return logarithm(z);
  if (name == "log2") return logarithm(z) / ln2;
  if (name == "log10") return logarithm(z) / std::numbers::ln10;
  if (name == "log1p") return complex_log1p(z);
  if (name == "sinh") return sinh_or_cosh(z, true);
  if (name == "cosh") return sinh_or_cosh(z, false);
  if (name == "tanh") return complex_tanh(z);
  if (name == "sin") return swapped(sinh_or_cosh(swapped(z), true));
  if (name == "cos") return sinh_or_cosh(swapped(conj(z)), false);
  if (name == "tan") return swapped(complex_tanh(swapped(z)));
  if (name == "asin") return asin_or_acos(z, true);
  if (name == "acos") return asin_or_acos(z, false);
  if (name == "atan") return swapped(complex_atanh(swapped(z)));
  if (name == "asinh") return swapped(asin_or_acos(swapped(z), true));
  if (name == "acosh") return complex_acosh(z);
  TORCH_INTERNAL_ASSERT(name == "atanh", name, " is not a complex function");
  return complex_atanh(z);
}

}  // namespace torch_vk::complex
