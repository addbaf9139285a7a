#include "expr/complex.h"

#include "expr/functions.h"

namespace torch_vk::complex {
namespace {

constexpr double kShrink = 0x1p4;
constexpr double kGrow = 0x1p60;

}  // namespace

Value moderating_scale(Value z, ScalarType part) {
  const bool doubles = part == c10::kDouble;
  const Value size = convert(largest_part(z), part);
  const Value shrunk = select(size > literal(doubles ? 0x1p1019 : 0x1p123), 1 / kShrink, convert(1, part));
  return select(size < literal(doubles ? 0x1p-960 : 0x1p-96), kGrow, shrunk);
}

Value add(Value a, Value b) {
  const Value im = !a.is_complex() ? imag(b) : !b.is_complex() ? imag(a) : imag(a) + imag(b);
  return make_complex(real(a) + real(b), im);
}

Value subtract(Value a, Value b) {
  return make_complex(real(a) - real(b), b.is_complex() ? imag(a) - imag(b) : imag(a));
}

Value multiply(Value a, Value b) {
  if (!a.is_complex()) std::swap(a, b);
  if (!b.is_complex()) return make_complex(real(a) * b, imag(a) * b);
  return make_complex(real(a) * real(b) - imag(a) * imag(b), real(a) * imag(b) + imag(a) * real(b));
}

// Smith's method: scaling by the divisor's larger part keeps its square from overflowing.
Value divide(Value a, Value b) {
  if (!b.is_complex()) return make_complex(real(a) / b, imag(a) / b);
  const ScalarType part = c10::toRealValueType(common_type({a, b}));
  const Value top_scale = moderating_scale(a, part);
  const Value bottom_scale = moderating_scale(b, part);
  const Value top = make_complex(real(a) * top_scale, imag(a) * top_scale);
  const Value bottom = b * bottom_scale;
  const Value flat = abs(real(bottom)) >= abs(imag(bottom));
  const Value large = select(flat, real(bottom), imag(bottom));
  const Value small = select(flat, imag(bottom), -real(bottom));
  const Value p = select(flat, real(top), imag(top));
  const Value q = select(flat, imag(top), -real(top));
  const Value zero = large == 0 && small == 0;
  const Value ratio = small / large;
  const Value inverse = select(zero, kInfinity, 1 / (large + small * ratio));
  const Value restored = bottom_scale * select(top_scale < 1, kShrink, select(top_scale > 1, 1 / kGrow, 1.0));
  return make_complex(select(zero, p, p + q * ratio), select(zero, q, q - p * ratio)) * inverse * restored;
}

Value multiply_add(Value a, Value b, Value c) {
  const auto mad = torch_vk::multiply_add;
  return make_complex(mad(real(a), real(b), mad(-imag(a), imag(b), real(c))),
                      mad(real(a), imag(b), mad(imag(a), real(b), imag(c))));
}

}  // namespace torch_vk::complex
