// Atomic updates of a word, which give what it held.
#include "kernels/memory.glsl"

u32 swap_word(i64 address, u32 expected, u32 word) {
  return atomicCompSwap(Bytes4(i64_bits(address)).data, expected, word);
}

u32 add_to_word(i64 address, u32 word) { return atomicAdd(Bytes4(i64_bits(address)).data, word); }
