// 32-bit division that truncates, as in C. A zero divisor gives 0. Vulkan leaves that case, signed
// overflow and the remainder of negative numbers undefined, so only magnitudes are divided.

u32 u32_div(u32 a, u32 b) { return mix(a / max(b, 1u), 0u, b == 0u); }

u32 u32_rem(u32 a, u32 b) { return a % max(b, 1u); }

uint i32_magnitude(i32 a) { return mix(uint(a), 0u - uint(a), a < 0); }

i32 i32_div(i32 a, i32 b) {
  uint quotient = u32_div(i32_magnitude(a), i32_magnitude(b));
  return int(mix(quotient, 0u - quotient, (a ^ b) < 0));
}

i32 i32_rem(i32 a, i32 b) {
  uint remainder = u32_rem(i32_magnitude(a), i32_magnitude(b));
  return int(mix(remainder, 0u - remainder, a < 0));
}
