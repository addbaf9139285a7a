// 64-bit division that truncates, as in C. A zero divisor gives 0. No GPU divides 64-bit integers
// in hardware, and drivers expand the operator into far more code than this.
#include "numeric/wide.glsl"

float wide_estimate(uvec2 a) { return float(a.y) * 4294967296.0 + float(a.x); }

// The quotient, then the remainder.
uvec4 wide_divide(uvec2 a, uvec2 b) {
  if ((a.y | b.y) == 0u) {
    uint divisor = max(b.x, 1u);
    uint quotient = a.x / divisor;
    return uvec4(mix(quotient, 0u, b.x == 0u), 0u, a.x - quotient * divisor, 0u);
  }
  if (wide_is_zero(b)) return uvec4(0u);
  // Each round takes off a float32 estimate of the quotient. It is low by more than its rounding
  // errors can add, so it never overshoots, and it leaves at most 2^-18 of the quotient, plus one.
  float inverse = (1.0 - 1.0 / 524288.0) / wide_estimate(b);
  uvec2 quotient = WIDE_ZERO;
  [[dont_unroll]] for (int pass = 0; pass < 6; ++pass) {
    if (wide_less(a, b)) break;
    float estimate = max(wide_estimate(a) * inverse, 1.0);
    uint high = uint(estimate * (1.0 / 4294967296.0));
    uvec2 part = uvec2(uint(estimate - float(high) * 4294967296.0), high);
    quotient = wide_add(quotient, part);
    a = wide_sub(a, wide_mul(part, b));
  }
  return uvec4(quotient, a);
}

uvec4 wide_divide_signed(uvec2 a, uvec2 b) {
  bool a_negative = int(a.y) < 0;
  bool b_negative = int(b.y) < 0;
  uvec4 result = wide_divide(wide_negate_if(a_negative, a), wide_negate_if(b_negative, b));
  return uvec4(wide_negate_if(a_negative != b_negative, result.xy), wide_negate_if(a_negative, result.zw));
}

u64 u64_div(u64 a, u64 b) { return i64_from_bits(wide_divide(i64_bits(a), i64_bits(b)).xy); }
u64 u64_rem(u64 a, u64 b) { return i64_from_bits(wide_divide(i64_bits(a), i64_bits(b)).zw); }
i64 i64_div(i64 a, i64 b) { return i64_from_bits(wide_divide_signed(i64_bits(a), i64_bits(b)).xy); }
i64 i64_rem(i64 a, i64 b) { return i64_from_bits(wide_divide_signed(i64_bits(a), i64_bits(b)).zw); }
