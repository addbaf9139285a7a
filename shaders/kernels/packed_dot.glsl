// Adds the dot product of two pairs of float16 to a float32, in one instruction.
#ifndef STAND_IN
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_EXT_spirv_intrinsics : require
#endif
#include "numeric/formats.glsl"

#ifdef STAND_IN

f32 packed_dot(u32 a, u32 b, f32 sum) {
  precise f32 low = half_to_f32(a & 0xFFFFu) * half_to_f32(b & 0xFFFFu);
  precise f32 total = sum + (low + half_to_f32(a >> 16) * half_to_f32(b >> 16));
  return total;
}

#else

// clang-format off
spirv_instruction(extensions = ["SPV_VALVE_mixed_float_dot_product"], capabilities = [6912], id = 6916)
float dot_of_two_halves(f16vec2 a, f16vec2 b, float sum);
// clang-format on

f32 packed_dot(u32 a, u32 b, f32 sum) {
  return dot_of_two_halves(unpackFloat2x16(a), unpackFloat2x16(b), sum);
}

#endif
