// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011): 128 random bits for each counter and key.
#include "numeric/types.glsl"
#include "numeric/wide.glsl"

uvec4 philox(uvec4 counter, uvec2 key) {
  [[unroll]] for (int step = 0; step < 10; ++step) {
    uvec2 first = wide_product(0xD2511F53u, counter.x);
    uvec2 second = wide_product(0xCD9E8D57u, counter.z);
    counter = uvec4(second.y ^ counter.y ^ key.x, second.x, first.y ^ counter.w ^ key.y, first.x);
    key += uvec2(0x9E3779B9u, 0xBB67AE85u);
  }
  return counter;
}

// The counter holds 48 bits of position, 16 of draw number, and the generator's offset.
uvec4 random_bits(u64 seed, u64 offset, i64 position, u32 number) {
  return philox(uvec4(i64_bits(position) | uvec2(0u, number << 16), i64_bits(offset)), i64_bits(seed));
}

u64 u64_from_words(u32 low, u32 high) { return i64_from_bits(uvec2(low, high)); }

// The whole part of a 128-bit fraction times `count`, where 0 stands for 2^64.
u64 u64_scale_below(u64 low, u64 high, u64 count) {
  uvec4 upper = wide_mul_full(i64_bits(high), i64_bits(count));
  uvec2 middle = wide_add(upper.xy, wide_mul_full(i64_bits(low), i64_bits(count)).zw);
  uvec2 whole = wide_add(upper.zw, uvec2(wide_less(middle, upper.xy), 0u));
  return i64_from_bits(mix(whole, i64_bits(high), bvec2(wide_is_zero(i64_bits(count)))));
}
