#include "expr/functions.h"

#include "expr/complex.h"
#include "expr/control.h"

namespace torch_vk {
namespace {

Value predicate(const char* name, Value x) { return call(c10::kBool, glsl_type(x.type()) + "_" + name, x); }

Value rounding(const char* name, Value x) {
  if (x.is_complex()) return make_complex(call(name, real(x)), call(name, imag(x)));
  return x.is_integral() ? x : call(name, x);
}

// By squaring. A negative power of an integer is 0, unless the base is 1 or -1.
Value integer_pow(Value base, Value exponent) {
  const ScalarType type = common_type({base, exponent, 0});
  Variable result(convert(1, type));
  Variable factor(convert(base, type));
  Variable rest(convert(select(exponent < 0, exponent & 1, exponent), type));
  loop_while([&] { return rest != 0; },
             [&] {
               result = select(rest & 1, result * factor, result);
               factor = factor * factor;
               rest = rest >> 1;
             });
  return select(exponent < 0 && base != 1 && base != -1, 0, result);
}

}  // namespace

Value isnan(Value x) {
  if (x.is_complex()) return isnan(real(x)) || isnan(imag(x));
  return x.is_float() ? predicate("isnan", x) : false;
}

Value isinf(Value x) {
  if (x.is_complex()) return isinf(real(x)) || isinf(imag(x));
  return x.is_float() ? predicate("isinf", x) : false;
}

Value isfinite(Value x) {
  if (x.is_complex()) return isfinite(real(x)) && isfinite(imag(x));
  return x.is_float() ? predicate("isfinite", x) : true;
}

Value abs(Value x) {
  if (x.is_complex()) return hypot(real(x), imag(x));
  return x.is_float() ? call("abs", x) : select(x < 0, -x, x);
}

Value square(Value x) { return x * x; }

Value squared_magnitude(Value x) { return x.is_complex() ? square(real(x)) + square(imag(x)) : square(x); }

Value largest_part(Value x) { return x.is_complex() ? maximum(abs(real(x)), abs(imag(x))) : abs(x); }

Value sum_of_parts(Value x) { return x.is_complex() ? abs(real(x)) + abs(imag(x)) : abs(x); }

Value maximum(Value a, Value b) {
  return a.is_integral() && b.is_integral() ? select(a < b, b, a) : call("maximum", {a, b});
}

Value minimum(Value a, Value b) {
  return a.is_integral() && b.is_integral() ? select(b < a, b, a) : call("minimum", {a, b});
}

Value clamp(Value x, Value low, Value high) { return minimum(maximum(x, low), high); }

Value signbit(Value x) { return x.is_float() ? predicate("signbit", x) : x < 0; }

Value is_within(Value index, Value size) {
  const ScalarType type = common_type({index, size}) == c10::kInt ? c10::kUInt32 : c10::kUInt64;
  return convert(index, type) < convert(size, type);
}

Value floor(Value x) { return rounding("floor", x); }
Value ceil(Value x) { return rounding("ceil", x); }
Value trunc(Value x) { return rounding("trunc", x); }
Value round(Value x) { return rounding("round", x); }

Value add_error(Value a, Value b) {
  if (a.is_complex()) return make_complex(add_error(real(a), real(b)), add_error(imag(a), imag(b)));
  return call("add_error", {a, b});
}

Value ldexp(Value x, Value exponent) {
  return call(x.type(), glsl_type(x.type()) + "_ldexp", {x, convert(exponent, c10::kInt)});
}

Value binary_exponent(Value x) { return call(c10::kInt, glsl_type(x.type()) + "_frexp_exponent", x); }

Value pow(Value base, Value exponent) {
  if (base.is_complex() || exponent.is_complex()) {
    const ScalarType type = common_type({base, exponent});
    return complex::pow(convert(base, type), convert(exponent, type));
  }
  return base.is_integral() && exponent.is_integral() ? integer_pow(base, exponent)
                                                      : call("pow", {base, exponent});
}

Value elementary(const char* name, Value x) {
  return x.is_complex() ? complex::apply(name, x) : call(name, x);
}

}  // namespace torch_vk
