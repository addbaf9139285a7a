// 64-bit integers. Arithmetic wraps, and shift counts are 0 to 63.
#include "numeric/wide.glsl"

i64 i64_and(i64 a, i64 b) { return a & b; }
i64 i64_or(i64 a, i64 b) { return a | b; }
i64 i64_xor(i64 a, i64 b) { return a ^ b; }
bool i64_eq(i64 a, i64 b) { return a == b; }

#if NATIVE_INT64
i64 i64_add(i64 a, i64 b) { return a + b; }
i64 i64_sub(i64 a, i64 b) { return a - b; }
i64 i64_mul(i64 a, i64 b) { return a * b; }
i64 i64_neg(i64 a) { return -a; }
bool i64_lt(i64 a, i64 b) { return a < b; }
bool u64_lt(u64 a, u64 b) { return uint64_t(a) < uint64_t(b); }
i64 i64_shl(i64 a, int count) { return a << count; }
i64 i64_shr(i64 a, int count) { return a >> count; }
u64 u64_shr(u64 a, int count) { return int64_t(uint64_t(a) >> count); }
#else
i64 i64_add(i64 a, i64 b) { return wide_add(a, b); }
i64 i64_sub(i64 a, i64 b) { return wide_sub(a, b); }
i64 i64_mul(i64 a, i64 b) { return wide_mul(a, b); }
i64 i64_neg(i64 a) { return wide_negate(a); }
bool i64_lt(i64 a, i64 b) { return mix(int(a.y) < int(b.y), a.x < b.x, a.y == b.y); }
bool u64_lt(u64 a, u64 b) { return wide_less(a, b); }
i64 i64_shl(i64 a, int count) { return wide_shift_left(a, uint(count)); }
i64 i64_shr(i64 a, int count) {
  uint fill = uint(int(a.y) >> 31);
  return wide_shift_right(a ^ fill, uint(count)) ^ fill;
}
u64 u64_shr(u64 a, int count) { return wide_shift_right(a, uint(count)); }
#endif

bool i64_le(i64 a, i64 b) { return !i64_lt(b, a); }
bool u64_le(u64 a, u64 b) { return !u64_lt(b, a); }
