// For devices with 64-bit atomics.
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#extension GL_EXT_shader_atomic_int64 : require
#include "numeric/types.glsl"

layout(buffer_reference, buffer_reference_align = 8) buffer LongCell { uint64_t data; };

i64 swap_long(i64 address, i64 expected, i64 number) {
  uint64_t held = atomicCompSwap(LongCell(i64_bits(address)).data, packUint2x32(i64_bits(expected)),
                                 packUint2x32(i64_bits(number)));
  return i64_from_bits(unpackUint2x32(held));
}
