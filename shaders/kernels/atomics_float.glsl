// float32 addition from many threads at once, for devices that offer it.
#extension GL_EXT_shader_atomic_float : require

layout(buffer_reference, buffer_reference_align = 4) buffer FloatCell { float data; };

void atomic_add_float_4(uvec2 address, uvec4 raw) {
  atomicAdd(FloatCell(address).data, uintBitsToFloat(raw.x));
}
