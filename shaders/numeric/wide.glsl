// Unsigned 64-bit integers as two words, the low one first. All emulation is built on these.

const uvec2 WIDE_ZERO = uvec2(0u, 0u);
const uvec2 WIDE_ONE = uvec2(1u, 0u);

bool wide_is_zero(uvec2 a) { return (a.x | a.y) == 0u; }

bool wide_less(uvec2 a, uvec2 b) { return mix(a.y < b.y, a.x < b.x, a.y == b.y); }

uvec2 wide_add(uvec2 a, uvec2 b) {
  uint low = a.x + b.x;
  return uvec2(low, a.y + b.y + uint(low < a.x));
}

uvec2 wide_sub(uvec2 a, uvec2 b) { return uvec2(a.x - b.x, a.y - b.y - uint(a.x < b.x)); }

uvec2 wide_negate(uvec2 a) { return wide_sub(WIDE_ZERO, a); }

uvec2 wide_negate_if(bool condition, uvec2 a) { return mix(a, wide_negate(a), bvec2(condition)); }

uvec2 wide_from_int(int a) { return uvec2(a, a >> 31); }

uvec2 wide_product(uint a, uint b) {
#if WIDE_PRODUCT_IN_INT64
  return unpackUint2x32(uint64_t(a) * uint64_t(b));
#elif WIDE_PRODUCT_IN_HALVES
  uvec2 x = uvec2(a & 0xFFFFu, a >> 16), y = uvec2(b & 0xFFFFu, b >> 16);
  uint first = x.y * y.x + (x.x * y.x >> 16);
  uint second = x.x * y.y + (first & 0xFFFFu);
  return uvec2(a * b, x.y * y.y + (first >> 16) + (second >> 16));
#else
  uvec2 product;
  umulExtended(a, b, product.y, product.x);
  return product;
#endif
}

uvec2 wide_signed_product(int a, int b) {
#if WIDE_PRODUCT_IN_INT64
  return uvec2(unpackInt2x32(int64_t(a) * int64_t(b)));
#elif WIDE_PRODUCT_IN_HALVES
  return wide_product(uint(a), uint(b)) - uvec2(0u, uint(a & (b >> 31)) + uint(b & (a >> 31)));
#else
  int high, low;
  imulExtended(a, b, high, low);
  return uvec2(low, high);
#endif
}

// The low 64 bits of the product.
uvec2 wide_mul(uvec2 a, uvec2 b) {
  uvec2 product = wide_product(a.x, b.x);
  return uvec2(product.x, product.y + a.x * b.y + a.y * b.x);
}

// All 128 bits of the product, the lowest word first.
uvec4 wide_mul_full(uvec2 a, uvec2 b) {
  uvec2 low = wide_product(a.x, b.x);
  uvec2 first = wide_add(wide_product(a.y, b.x), uvec2(low.y, 0u));
  uvec2 second = wide_add(wide_product(a.x, b.y), uvec2(first.x, 0u));
  uvec2 high = wide_add(wide_add(wide_product(a.y, b.y), uvec2(first.y, 0u)), uvec2(second.y, 0u));
  return uvec4(low.x, second.x, high);
}

// Shift counts are 0 to 63. The carry moves in two steps because a shift by 32 is undefined.
uvec2 wide_shift_left(uvec2 a, uint count) {
  uint part = count & 31u;
  uvec2 moved = uvec2(a.x << part, (a.y << part) | ((a.x >> 1) >> (31u - part)));
  return mix(moved, uvec2(0u, moved.x), bvec2(count >= 32u));
}

uvec2 wide_shift_right(uvec2 a, uint count) {
  uint part = count & 31u;
  uvec2 moved = uvec2((a.x >> part) | ((a.y << 1) << (31u - part)), a.y >> part);
  return mix(moved, uvec2(moved.y, 0u), bvec2(count >= 32u));
}

// 64 for zero.
uint wide_leading_zeros(uvec2 a) { return uint(mix(63 - findMSB(a.x), 31 - findMSB(a.y), a.y != 0u)); }
