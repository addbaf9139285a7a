// Integer addition from many threads at once, on 32-bit atomics alone.
#include "kernels/memory.glsl"

void atomic_add_4(uvec2 address, uvec4 raw) { atomicAdd(Bytes4(address).data, raw.x); }

// For numbers that are not negative.
void atomic_max_4(uvec2 address, uvec4 raw) { atomicMax(Bytes4(address).data, raw.x); }

// Each thread passes on the carry that its own addition caused, so the total comes out right.
void atomic_add_8(uvec2 address, uvec4 raw) {
  uint before = atomicAdd(Bytes4(address).data, raw.x);
  uint high = raw.y + uint(before + raw.x < before);
  if (high != 0u) atomicAdd(Bytes4(uvec2(address.x + 4u, address.y)).data, high);
}
