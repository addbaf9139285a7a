// float64 comparisons in integer arithmetic, which is right for subnormals and NaN on any driver.
#include "numeric/f64_sign.glsl"

bool f64_unordered(f64 a, f64 b) { return mix(f64_isnan(a), true, f64_isnan(b)); }

bool soft_both_zero(uvec2 a, uvec2 b) { return soft_is_zero(a | b); }

// a < b, for numbers that are not NaN.
bool soft_less(uvec2 a, uvec2 b) {
  uint flip = uint(int(a.y | b.y) >> 31);
  return mix(wide_less(a ^ flip, b ^ flip), false, soft_both_zero(a, b));
}

bool soft_equal(uvec2 a, uvec2 b) { return mix(a == b, true, soft_both_zero(a, b)); }

bool f64_eq(f64 a, f64 b) { return mix(soft_equal(f64_bits(a), f64_bits(b)), false, f64_isnan(b)); }
bool f64_lt(f64 a, f64 b) { return mix(soft_less(f64_bits(a), f64_bits(b)), false, f64_unordered(a, b)); }
bool f64_le(f64 a, f64 b) { return mix(!soft_less(f64_bits(b), f64_bits(a)), false, f64_unordered(a, b)); }

f64 f64_maximum(f64 a, f64 b) {
  bool second = mix(soft_less(f64_bits(a), f64_bits(b)), f64_isnan(b), f64_unordered(a, b));
  return second ? b : a;
}

f64 f64_minimum(f64 a, f64 b) {
  bool second = mix(soft_less(f64_bits(b), f64_bits(a)), f64_isnan(b), f64_unordered(a, b));
  return second ? b : a;
}

f64 f64_nextafter(f64 a, f64 b) {
  uvec2 from = f64_bits(a);
  uvec2 to = f64_bits(b);
  uvec2 next = wide_add(from, wide_from_int(mix(1, -1, soft_less(from, to) == soft_is_negative(from))));
  next = mix(next, uvec2(1u, to.y & SOFT_SIGN), bvec2(soft_is_zero(from)));
  next = mix(next, to, bvec2(soft_equal(from, to)));
  return f64_from_bits(mix(next, SOFT_NAN, bvec2(f64_unordered(a, b))));
}
