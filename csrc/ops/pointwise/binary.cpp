// Bitwise operators, and the mathematical functions of two tensors.
#include <ATen/native/BinaryOps.h>
#include <ATen/native/TensorFactories.h>

#include <numbers>

#include "engines/elementwise/pointwise.h"

namespace torch_vk::binary_ops {
namespace {

namespace meta = at::meta;
namespace native = at::native;

Value width() { return literal(8 * c10::elementSize(formula_dtype())); }

Value shift_left(Value x, Value count) {
  return select(count < 0 || count >= width(), 0, x << (count & (width() - 1)));
}

Value shift_right(Value x, Value count) {
  return select(count < 0 || count >= width(), select(x < 0, -1, 0), x >> (count & (width() - 1)));
}

Value gcd(Value a, Value b) {
  Variables pair({cast(abs(a), formula_dtype()), cast(abs(b), formula_dtype())});
  loop_while([&] { return Values(pair)[0] != 0; },
             [&] {
               const Values it = pair;
               pair = {it[1] % it[0], it[0]};
             });
  return Values(pair)[1];
}

// Half types step through their own bits, which are not those of float32.
Value nextafter(Value from, Value toward) {
  const ScalarType dtype = formula_dtype();
  if (dtype == from.type()) return call("nextafter", {from, toward});
  const std::string format = dtype == c10::kHalf ? "half" : "bfloat16";
  const auto bits_of = [&](Value x) { return call(c10::kUInt32, format + "_from_f32", x); };
  const Value stepped = select(from == 0, (bits_of(toward) & 0x8000) | 1,
                               bits_of(from) + select((from < toward) == (from > 0), 1, -1));
  const Value next = call(c10::kFloat, format + "_to_f32", stepped);
  return select(isnan(from) || isnan(toward), kNaN, select(from == toward, toward, next));
}

Value logaddexp(Value a, Value b) {
  const Value first_larger = real(a) >= real(b);
  const Value larger = select(first_larger, a, b);
  const Value gap = select(first_larger, b, a) - larger;
  const Value same_infinity = isinf(real(a)) && real(a) == real(b);
  if (!a.is_complex()) return select(same_infinity, b, larger + log1p(exp(gap)));
  // Two infinite terms count as equally large, so the sum's direction lies between theirs.
  const Value sum = larger + log1p(exp(make_complex(select(same_infinity, 0, real(gap)), imag(gap))));
  return select(isnan(a) || isnan(b), make_complex(kNaN, kNaN), select(same_infinity && real(a) < 0, b, sum));
}

Value logaddexp2(Value a, Value b) {
  return select(isinf(a) && a == b, a, maximum(a, b) + log1p(exp2(-abs(a - b))) * std::numbers::log2e);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  pointwise<meta::structured_bitwise_and_Tensor>(m, "bitwise_and.Tensor", kIntegral,
                                                 [](Value a, Value b) { return a & b; });
  pointwise<meta::structured_bitwise_or_Tensor>(m, "bitwise_or.Tensor", kIntegral,
                                                [](Value a, Value b) { return a | b; });
  pointwise<meta::structured_bitwise_xor_Tensor>(m, "bitwise_xor.Tensor", kIntegral,
                                                 [](Value a, Value b) { return a ^ b; });
  pointwise(native::lshift_stub, {"bitwise_left_shift", kIntegers, shift_left});
  pointwise(native::rshift_stub, {"bitwise_right_shift", kIntegers, shift_right});
  structured<native::structured_bitwise_left_shift_out>(m, "bitwise_left_shift.Tensor");
  structured<native::structured_bitwise_right_shift_out>(m, "bitwise_right_shift.Tensor");
  shared_kernels(m, {"__lshift__.Scalar", "__lshift__.Tensor", "__ilshift__.Scalar", "__ilshift__.Tensor",
                     "__rshift__.Scalar", "__rshift__.Tensor", "__irshift__.Scalar", "__irshift__.Tensor"});

  pointwise<meta::structured_gcd>(m, "gcd", kIntegers, gcd);
  pointwise<meta::structured_lcm>(m, "lcm", kIntegers,
                                  [](Value a, Value b) { return abs(a / gcd(a, b) * b); });
  pointwise<meta::structured_atan2>(m, "atan2", kFloats, [](Value y, Value x) { return atan2(y, x); });
  pointwise<meta::structured_hypot>(m, "hypot", kFloats, [](Value x, Value y) { return hypot(x, y); });
  pointwise<meta::structured_copysign_Tensor>(m, "copysign.Tensor", kFloats,
                                              [](Value x, Value y) { return copysign(x, y); });
  pointwise<meta::structured_nextafter>(m, "nextafter", kFloats, nextafter);
  pointwise<meta::structured_logaddexp>(m, "logaddexp", kInexact, logaddexp);
  pointwise<meta::structured_logaddexp2>(m, "logaddexp2", kFloats, logaddexp2);
  pointwise<meta::structured_heaviside>(
      m, "heaviside", kOrdered, [](Value x, Value at_zero) { return select(x == 0, at_zero, x > 0); });
  pointwise<meta::structured_xlogy_Tensor>(m, "xlogy.Tensor", kFloats, [](Value x, Value y) {
    return select(x == 0 && !isnan(y), 0, x * cast(log(y), formula_dtype()));
  });

#if TORCH_VK_HAS_LDEXP_STUB
  // Without this PyTorch multiplies by a power of two, which may overflow although the result does not.
  set_stub(native::ldexp_stub, [](at::TensorIteratorBase& iter) {
    Map map("ldexp", iter.output_base());
    const Value x = map.input(*input_of(iter, 0));
    const Value power = map.input(*input_of(iter, 1));
    const Output y = map.output(iter.output_base());
    map.run([&] { y.store(ldexp(x, clamp(power, -4096, 4096))); });
  });
#endif

  pointwise(native::complex_stub, {"complex", kFloats, make_complex});
  pointwise(native::polar_stub, {"polar", kFloats, [](Value radius, Value angle) {
                                   return radius * make_complex(cos(angle), sin(angle));
                                 }});
  shared_kernels(m, {"complex.out", "polar.out"});
}

}  // namespace torch_vk::binary_ops
