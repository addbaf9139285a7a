// The frame of every generated kernel: its arguments, its place in the launch, and the error word.
// The generator defines WORKGROUP_SIZE, ARGUMENT_WORDS, PUSHED_WORDS and run().
#include "kernels/dialect.glsl"
#include "numeric/types.glsl"
#include "numeric/wide.glsl"

layout(local_size_x = WORKGROUP_SIZE) in;

layout(buffer_reference, buffer_reference_align = 8) buffer FaultRecord {
  uint kind;
  uint message;
  uvec2 value;
  uvec2 bound;
};

layout(buffer_reference, buffer_reference_align = 16) readonly buffer SpilledArguments { uint words[]; };

#define SPILLED (PUSHED_WORDS < ARGUMENT_WORDS)

layout(push_constant) uniform Launch {
  uvec2 first_group;  // a long launch is dispatched in pieces
  uvec2 fault;
#if SPILLED
  uvec2 spilled;
#endif
  uint words[PUSHED_WORDS];
}
launch;

// Intel's drivers have misread push constants at variable positions, so `n` is a constant.
#define ARGUMENT(n) launch.words[n]
#if SPILLED
// Loaded once, as a driver would load them again after every store.
uint spilled_words[ARGUMENT_WORDS];
#define SPILLED_ARGUMENT(n) spilled_words[n]
#endif

i32 i32_group() { return int(launch.first_group.x + gl_WorkGroupID.x); }

i64 i64_group() { return i64_from_bits(wide_add(launch.first_group, uvec2(gl_WorkGroupID.x, 0u))); }

i32 i32_thread() { return int(gl_LocalInvocationID.x); }

// Division of a non-negative number by a divisor whose multiplier the host has prepared.
i32 i32_div_prepared(i32 dividend, i32 divisor, u32 multiplier) {
  uint high = wide_product(uint(dividend), multiplier).y;
  return int((high + uint(dividend)) >> (findMSB(divisor - 1) + 1));
}

const uint FAULT_LOOP_CUT = 3u;  // FaultKind in vulkan/base/errors.h

// Each launch has a record of its own, in which its first fault stands.
void report_fault(uint kind, uint message, i64 value, i64 bound) {
  FaultRecord record = FaultRecord(launch.fault);
  if (atomicCompSwap(record.kind, 0u, kind) == 0u) {
    record.message = message;
    record.value = i64_bits(value);
    record.bound = i64_bits(bound);
  }
}

void run();

void main() {
#if SPILLED
  [[unroll]] for (int n = PUSHED_WORDS; n < ARGUMENT_WORDS; ++n)
    spilled_words[n] = SpilledArguments(launch.spilled).words[n];
#endif
  run();
#if CUTS_LONG_LOOPS
  // Once this driver has cut a loop, it ends each later one after the first round.
  uint rounds = 0u;
  for (uint rest = 7u | (launch.fault.x & 1u); rest != 0u; rest >>= 1) ++rounds;
  if (rounds != 3u) report_fault(FAULT_LOOP_CUT, 0u, i64_from_bits(WIDE_ZERO), i64_from_bits(WIDE_ZERO));
#endif
}
