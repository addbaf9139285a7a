// The number types that formulas compute in, and their bits. Every kernel includes this file.
// An emulated 64-bit type is two words, the low one first, holding the same bits as the native one.

#define i32 int
#define u32 uint
#define f32 float

uint f32_bits(f32 a) { return floatBitsToUint(a); }
f32 f32_from_bits(uint bits) { return uintBitsToFloat(bits); }

#if NATIVE_INT64
#define i64 int64_t
uvec2 i64_bits(i64 a) { return unpackUint2x32(uint64_t(a)); }
i64 i64_from_bits(uvec2 bits) { return int64_t(packUint2x32(bits)); }
#else
#define i64 uvec2
uvec2 i64_bits(i64 a) { return a; }
i64 i64_from_bits(uvec2 bits) { return bits; }
#endif
#define u64 i64

#if NATIVE_FLOAT64
#define f64 double
uvec2 f64_bits(f64 a) { return unpackDouble2x32(a); }
f64 f64_from_bits(uvec2 bits) { return packDouble2x32(bits); }
#else
#define f64 uvec2
uvec2 f64_bits(f64 a) { return a; }
f64 f64_from_bits(uvec2 bits) { return bits; }
#endif

struct c64 {
  f32 re;
  f32 im;
};

struct c128 {
  f64 re;
  f64 im;
};
