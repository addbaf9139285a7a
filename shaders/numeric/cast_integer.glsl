// Casts among bool and the integers. Narrowing wraps.

bool bool_from_i32(i32 a) { return a != 0; }
bool bool_from_u32(u32 a) { return a != 0u; }
bool bool_from_i64(i64 a) { return a != i64(0); }
bool bool_from_u64(u64 a) { return a != i64(0); }

i32 i32_from_bool(bool a) { return int(a); }
i32 i32_from_u32(u32 a) { return int(a); }
i32 i32_from_i64(i64 a) { return int(i64_bits(a).x); }
i32 i32_from_u64(u64 a) { return int(i64_bits(a).x); }

u32 u32_from_bool(bool a) { return uint(a); }
u32 u32_from_i32(i32 a) { return uint(a); }
u32 u32_from_i64(i64 a) { return i64_bits(a).x; }
u32 u32_from_u64(u64 a) { return i64_bits(a).x; }

i64 i64_from_i32(i32 a) { return i64_from_bits(uvec2(a, a >> 31)); }
i64 i64_from_u32(u32 a) { return i64_from_bits(uvec2(a, 0u)); }
i64 i64_from_bool(bool a) { return i64_from_u32(uint(a)); }
i64 i64_from_u64(u64 a) { return a; }

u64 u64_from_bool(bool a) { return i64_from_bool(a); }
u64 u64_from_i32(i32 a) { return i64_from_i32(a); }
u64 u64_from_u32(u32 a) { return i64_from_u32(a); }
u64 u64_from_i64(i64 a) { return a; }
