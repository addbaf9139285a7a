// float32 sums and products. `precise` keeps a driver from fusing or reordering them.

f32 f32_add(f32 a, f32 b) {
  precise f32 sum = a + b;
  return sum;
}

f32 f32_sub(f32 a, f32 b) {
  precise f32 difference = a - b;
  return difference;
}

f32 f32_mul(f32 a, f32 b) {
  precise f32 product = a * b;
  return product;
}

f32 f32_fma(f32 a, f32 b, f32 c) { return fma(a, b, c); }

// a * b + c, fused or not, whichever is faster.
f32 f32_mad(f32 a, f32 b, f32 c) {
#if FUSED_FMA_32
  return fma(a, b, c);
#else
  return a * b + c;
#endif
}

// What rounding takes from a + b (Knuth's two-sum).
f32 f32_add_error(f32 a, f32 b) {
  precise f32 sum = a + b;
  precise f32 b_part = sum - a;
  precise f32 error = (a - (sum - b_part)) + (b - b_part);
  return error;
}
