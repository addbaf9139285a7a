// Cooperative matrices of M x K by K x N. The generator defines those sizes, and the types Element and Sum.
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_EXT_shader_explicit_arithmetic_types_int8 : require
#if BFLOAT16_ELEMENTS
#extension GL_EXT_bfloat16 : require
#endif

#define LeftMatrix coopmat<Element, gl_ScopeSubgroup, M, K, gl_MatrixUseA>
#define RightMatrix coopmat<Element, gl_ScopeSubgroup, K, N, gl_MatrixUseB>
#define SumMatrix coopmat<Sum, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>

#define BY_ROWS gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMNS gl_CooperativeMatrixLayoutColumnMajor

// Orders a subgroup's accesses to workgroup memory, without waiting for the other subgroups.
void subgroup_barrier() {
  controlBarrier(gl_ScopeSubgroup, gl_ScopeSubgroup, gl_StorageSemanticsShared, gl_SemanticsAcquireRelease);
}
