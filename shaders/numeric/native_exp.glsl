// The exponential on native doubles.
#include "numeric/native_parts.glsl"
#include "numeric/tables/f64_constants.glsl"
#include "numeric/tables/f64_exp.glsl"

#if NATIVE_FLOAT64
// 2^whole * (1 + head + tail).
struct NativePower {
  int whole;
  double head;
  double tail;
};

// 2^whole * e^(head - excess).
NativePower native_power(int whole, double head, double excess) {
  precise double r = head - excess;
  precise double tail = r * r * native_exp_tail(r) - excess;
  return NativePower(whole, head, tail);
}

// For |x| <= 1000.
NativePower native_power_of_e(double x) {
  int whole = native_nearest(x * (LOG2E.x + LOG2E.y));
  precise double head = x - double(whole) * LN2.x;
  return native_power(whole, head, double(whole) * LN2.y);
}

// Scales through the bits, because a driver may flush a subnormal product.
double native_power_value(NativePower power) {
  precise double significand = 1.0lf + (power.head + power.tail);
  uvec2 bits = f64_bits(significand);
  if (abs(power.whole) <= 1020) return f64_from_bits(uvec2(bits.x, bits.y + uint(power.whole << 20)));
  return f64_from_bits(soft_round(ext_scale(soft_unpack(bits), power.whole)));
}

// For |x| <= 700.
double native_exp_moderate(double x) {
  NativePower power = native_power_of_e(x);
  precise double significand = 1.0lf + (power.head + power.tail);
  return significand * native_two_to(power.whole);
}
#endif
