// The extensions and keywords of every kernel.
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_buffer_reference_uvec2 : require
#extension GL_EXT_control_flow_attributes : require
#if NATIVE_INT64
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#endif
#if NATIVE_FLOAT16
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#endif
#if NARROW_STORAGE
#extension GL_EXT_shader_8bit_storage : require
#extension GL_EXT_shader_16bit_storage : require
#endif

// Metal's safe math fuses only within a statement, so a product that must round has one of its own.
#if !NEEDS_PRECISE
#define precise
#endif
