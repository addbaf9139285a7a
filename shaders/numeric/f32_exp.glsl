// float32 exponentials.
#include "numeric/f32_sign.glsl"
#include "numeric/tables/f32_constants.glsl"
#include "numeric/tables/f32_exp.glsl"

// a * 2^power for a positive normal a, through the subnormals and into infinity.
f32 f32_scale_positive(f32 a, int power) {
  int field = int(f32_bits(a) >> 23) + power;
  uint normal = f32_bits(a) + uint(power << 23);
  f32 units = f32_from_bits((normal & 0x7FFFFFu) | uint((clamp(field, -30, 0) + 149) << 23));
  return f32_from_bits(mix(mix(normal, uint(int(roundEven(units))), field <= 0), F32_INFINITY, field >= 255));
}

// Splits a, of magnitude below 350, into power * log(2) + rest.
f32 f32_exp_reduce(f32 a, out int power) {
  f32 whole = roundEven(a * F32_LOG2_E.x);
  power = int(whole);
  precise f32 rest = (a - whole * F32_LN2_SHORT.x) - whole * F32_LN2_SHORT.y;
  return rest;
}

f32 f32_expm1_reduced(f32 rest) { return rest + rest * rest * f32_exp_series(rest); }

// exp(a) * 2^power, for a that is not NaN.
f32 f32_exp_scaled(f32 a, int power) {
  int whole;
  f32 rest = f32_exp_reduce(clamp(a, -300.0, 300.0), whole);
  return f32_scale_positive(1.0 + f32_expm1_reduced(rest), whole + power);
}

// For magnitudes below 80.
f32 f32_exp_moderate(f32 a) {
  int power;
  f32 rest = f32_exp_reduce(a, power);
  return f32_from_bits(f32_bits(1.0 + f32_expm1_reduced(rest)) + uint(power << 23));
}

f32 f32_exp(f32 a) { return f32_keep_nan(f32_exp_scaled(a, 0), a); }

f32 f32_exp2(f32 a) {
  f32 bounded = clamp(a, -300.0, 300.0);
  f32 whole = roundEven(bounded);
  precise f32 rest = (bounded - whole) * F32_LN2.x;
  return f32_keep_nan(f32_scale_positive(1.0 + f32_expm1_reduced(rest), int(whole)), a);
}

f32 f32_expm1(f32 a) {
  int power;
  f32 rest = f32_exp_reduce(clamp(a, -20.0, 89.0), power);
  // Half the result comes first, because 2^128 is out of range.
  f32 scale = f32_from_bits(uint(power + 126) << 23);
  f32 excess = f32_expm1_reduced(rest);
  precise f32 result = (scale * excess + (scale - 0.5)) * 2.0;
  return f32_keep_nan(mix(result, a, f32_magnitude(a) < f32_bits(1e-8)), a);
}
