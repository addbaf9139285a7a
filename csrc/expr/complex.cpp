#include "expr/complex.h"

#include "expr/functions.h"

namespace torch_vk::complex {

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
  const Value flat = abs(real(b)) >= abs(imag(b));
  const Value large = select(flat, real(b), imag(b));
  const Value small = select(flat, imag(b), -real(b));
  const Value p = select(flat, real(a), imag(a));
  const Value q = select(flat, imag(a), -real(a));
  const Value zero = large == 0 && small == 0;
  const Value ratio = small / large;
  const Value scale = select(zero, kInfinity, 1 / (large + small * ratio));
  return make_complex(select(zero, p, p + q * ratio) * scale, select(zero, q, q - p * ratio) * scale);
}

Value multiply_add(Value a, Value b, Value c) {
  const auto mad = torch_vk::multiply_add;
  return make_complex(mad(real(a), real(b), mad(-imag(a), imag(b), real(c))),
                      mad(real(a), imag(b), mad(imag(a), real(b), imag(c))));
}

}  // namespace torch_vk::complex
