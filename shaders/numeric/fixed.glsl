// Fixed-point steps for the generated polynomials. Each takes u in [0, 1) with 64 fraction bits, and
// returns a two's complement number in (-2, 2) with 62.
#include "numeric/wide.glsl"

const uvec2 FIXED_ONE = uvec2(0u, 0x40000000u);

// u - 1/2, in two's complement.
uvec2 fixed_center(uvec2 u) { return uvec2(u.x, u.y ^ 0x80000000u); }

bool fixed_is_negative(uvec2 a) { return int(a.y) < 0; }

// a * 2^count, for a count of 1 to 31.
uvec2 fixed_widen(int a, uint count) { return uvec2(a << count, a >> (32u - count)); }

int fixed_short_mul(int a, int b) { return int(wide_signed_product(a, b).y); }

// The high half of a signed product, at most six units too low.
uvec2 fixed_mul(uvec2 a, uvec2 b) {
  int crossed = fixed_short_mul(int(a.y), int(b.x >> 1)) + fixed_short_mul(int(a.x >> 1), int(b.y));
  return wide_add(wide_signed_product(int(a.y), int(b.y)), fixed_widen(crossed, 1u));
}

uvec2 fixed_mad(uvec2 sum, uvec2 t, uvec2 coefficient) { return wide_add(fixed_mul(sum, t), coefficient); }

// For the terms of high degree, which are small enough for one word.
int fixed_short_mad(int sum, uvec2 t, int coefficient) {
  return fixed_short_mul(sum, int(t.y)) + coefficient;
}
