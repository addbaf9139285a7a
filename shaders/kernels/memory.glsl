// The one way to tensor memory. Raw data of 1 to 16 bytes travels in the low end of a uvec4.
#include "numeric/types.glsl"
#include "numeric/wide.glsl"

// The generator defines it for a kernel whose threads read what others have written.
#ifndef COHERENT
#define COHERENT
#endif

layout(buffer_reference, buffer_reference_align = 4) COHERENT buffer Bytes4 { uint data; };
layout(buffer_reference, buffer_reference_align = 8) COHERENT buffer Bytes8 { uvec2 data; };
layout(buffer_reference, buffer_reference_align = 16) COHERENT buffer Bytes16 { uvec4 data; };

// Elements are 2^log_size bytes. Offsets may be negative.
uvec2 i32_advance(uvec2 address, i32 offset, uint log_size) {
  return wide_add(address, uvec2(uint(offset) << log_size, uint((offset >> 1) >> (31u - log_size))));
}

uvec2 i64_advance(uvec2 address, i64 offset, uint log_size) {
  return wide_add(address, wide_shift_left(i64_bits(offset), log_size));
}

// AMD's loads add 32 bits to a base that the workgroup shares for nothing, if it is written in int64.
uvec2 u32_advance(uvec2 address, u32 bytes) {
#if NATIVE_INT64
  return unpackUint2x32(packUint2x32(address) + uint64_t(bytes));
#else
  return wide_add(address, uvec2(bytes, 0u));
#endif
}

uvec4 load_4(uvec2 address) { return uvec4(Bytes4(address).data, 0u, 0u, 0u); }
uvec4 load_8(uvec2 address) { return uvec4(Bytes8(address).data, 0u, 0u); }
uvec4 load_16(uvec2 address) { return Bytes16(address).data; }

#ifdef ASSUMES_ALIGNED_VECTORS

layout(buffer_reference, buffer_reference_align = 4) COHERENT buffer Words {
  uint first, second, third, fourth;
};

uvec4 load_words_8(uvec2 address) { return uvec4(Words(address).first, Words(address).second, 0u, 0u); }
uvec4 load_words_16(uvec2 address) {
  Words words = Words(address);
  return uvec4(words.first, words.second, words.third, words.fourth);
}

#else

// Aligned only to a word. Some GPUs still take these in one access; the others split them.
layout(buffer_reference, buffer_reference_align = 4) COHERENT buffer Words2 { uvec2 data; };
layout(buffer_reference, buffer_reference_align = 4) COHERENT buffer Words4 { uvec4 data; };

uvec4 load_words_8(uvec2 address) { return uvec4(Words2(address).data, 0u, 0u); }
uvec4 load_words_16(uvec2 address) { return Words4(address).data; }

#endif

void store_4(uvec2 address, uvec4 raw) { Bytes4(address).data = raw.x; }
void store_8(uvec2 address, uvec4 raw) { Bytes8(address).data = raw.xy; }
void store_16(uvec2 address, uvec4 raw) { Bytes16(address).data = raw; }

#if NARROW_STORAGE

layout(buffer_reference, buffer_reference_align = 1) COHERENT buffer Bytes1 { uint8_t data; };
layout(buffer_reference, buffer_reference_align = 2) COHERENT buffer Bytes2 { uint16_t data; };

uvec4 load_1(uvec2 address) { return uvec4(uint(Bytes1(address).data), 0u, 0u, 0u); }
uvec4 load_2(uvec2 address) { return uvec4(uint(Bytes2(address).data), 0u, 0u, 0u); }

void store_1(uvec2 address, uvec4 raw) { Bytes1(address).data = uint8_t(raw.x); }
void store_2(uvec2 address, uvec4 raw) { Bytes2(address).data = uint16_t(raw.x); }

#else

uvec2 word_holding(uvec2 address) { return uvec2(address.x & ~3u, address.y); }

uint bit_in_word(uvec2 address) { return (address.x & 3u) * 8u; }

uvec4 load_narrow(uvec2 address, uint mask) {
  return uvec4((Bytes4(word_holding(address)).data >> bit_in_word(address)) & mask, 0u, 0u, 0u);
}

// Other threads may be storing to the rest of the word, so only our own bits are touched.
void store_narrow(uvec2 address, uint mask, uint bits) {
  Bytes4 word = Bytes4(word_holding(address));
  uint shift = bit_in_word(address);
  atomicAnd(word.data, ~(mask << shift));
  atomicOr(word.data, (bits & mask) << shift);
}

uvec4 load_1(uvec2 address) { return load_narrow(address, 0xFFu); }
uvec4 load_2(uvec2 address) { return load_narrow(address, 0xFFFFu); }

void store_1(uvec2 address, uvec4 raw) { store_narrow(address, 0xFFu, raw.x); }
void store_2(uvec2 address, uvec4 raw) { store_narrow(address, 0xFFFFu, raw.x); }

#endif

// Elements of `size` bytes within a pack of up to 16.
uvec4 lane_of(uvec4 pack, int lane, int size) {
  if (size == 16) return pack;
  if (size == 8) return uvec4(mix(pack.xy, pack.zw, bvec2(lane != 0)), 0u, 0u);
  uint word = pack[(lane * size) >> 2] >> (((lane * size) & 3) * 8);
  return uvec4(word & (~0u >> (32 - 8 * min(size, 4))), 0u, 0u, 0u);
}

// The lane must still be zero.
uvec4 with_lane(uvec4 pack, int lane, int size, uvec4 raw) {
  if (size == 16) return raw;
  if (size == 8) return mix(pack, raw.xyxy, equal(ivec4(0, 0, 1, 1), ivec4(lane)));
  uint word = (raw.x & (~0u >> (32 - 8 * min(size, 4)))) << (((lane * size) & 3) * 8);
  return mix(pack, pack | word, equal(ivec4(0, 1, 2, 3), ivec4((lane * size) >> 2)));
}
