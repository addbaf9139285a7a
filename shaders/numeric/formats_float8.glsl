// The 8-bit float formats.
#include "numeric/formats.glsl"

uint float8_sign(f32 a) { return (f32_bits(a) >> 24) & 0x80u; }

f32 float8_e5m2_to_f32(uint bits) { return half_to_f32(bits << 8); }

uint float8_e5m2_from_f32(f32 a) {
  return mix(min(narrow_round(a, 2, 15), 0x7Cu), 0x7Fu, f32_isnan(a)) | float8_sign(a);
}

f32 float8_e4m3fn_to_f32(uint bits) {
  uint magnitude = bits & 0x7Fu;
  return f32_from_bits(mix(narrow_widen(magnitude, 3, 7), F32_NAN, magnitude == 0x7Fu) |
                       ((bits & 0x80u) << 24));
}

// `overflow` is what too large a number becomes: 0x7E for 448, or 0x7F for NaN.
uint float8_e4m3fn_from_f32(f32 a, uint overflow) {
  return mix(min(narrow_round(a, 3, 7), overflow), 0x7Fu, f32_isnan(a)) | float8_sign(a);
}

// These formats have neither infinities nor a negative zero, whose pattern is their one NaN.
f32 float8_fnuz_to_f32(uint bits, int stored, int bias) {
  return f32_from_bits(
      mix(narrow_widen(bits & 0x7Fu, stored, bias) | ((bits & 0x80u) << 24), F32_NAN, bits == 0x80u));
}

uint float8_fnuz_from_f32(f32 a, int stored, int bias) {
  uint magnitude = narrow_round(a, stored, bias);
  return magnitude == 0u ? 0u : magnitude > 0x7Fu ? 0x80u : magnitude | float8_sign(a);
}

// An exponent alone. Its least number, 2^-127, is a subnormal float32.
f32 float8_e8m0fnu_to_f32(uint bits) {
  return f32_from_bits(bits == 0xFFu ? F32_NAN : max(bits << 23, 0x00400000u));
}

// The sign is dropped, and a tie goes up. Magnitudes below `second` give the least number.
uint float8_e8m0fnu_from_f32(f32 a, uint second) {
  uint magnitude = f32_magnitude(a);
  return magnitude < second ? 0u : min((magnitude + 0x00400000u) >> 23, 0xFFu);
}
