// Cooperative matrices of M x K by K x N. The generator defines those sizes, and the types Element and Sum.
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_arithmetic : require
#extension GL_EXT_shader_explicit_arithmetic_types_int8 : require
#if BFLOAT16_ELEMENTS
#extension GL_EXT_bfloat16 : require
#endif

#define LeftMatrix coopmat<Element, gl_ScopeSubgroup, M, K, gl_MatrixUseA>
#define RightMatrix coopmat<Element, gl_ScopeSubgroup, K, N, gl_MatrixUseB>
#define SumMatrix coopmat<Sum, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>

#define BY_ROWS gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMNS gl_CooperativeMatrixLayoutColumnMajor

// `first` and `pitch` count the elements of `array`, which lies in workgroup memory.
#define LOAD_LEFT(matrix, array, first, pitch, order) coopMatLoad(matrix, array, first, pitch, order)
#define LOAD_RIGHT(matrix, array, first, pitch, order) coopMatLoad(matrix, array, first, pitch, order)
#define LOAD_SUMS(matrix, array, first, pitch) coopMatLoad(matrix, array, first, pitch, BY_ROWS)
#define STORE_SUMS(matrix, array, first, pitch) coopMatStore(matrix, array, first, pitch, BY_ROWS)
#define FIRST_SUM(matrix) matrix[0]
#define CLEAR_SUMS(matrix) matrix = SumMatrix(Sum(0))
#define SCALE_SUMS(matrix, factors) matrix *= factors
#define ADD_PRODUCT(matrix, left, right) matrix = coopMatMulAdd(left, right, matrix)

#define SUBGROUP int(gl_SubgroupID)
#define LANE int(gl_SubgroupInvocationID)

bool in_any_lane(bool condition) { return subgroupOr(condition); }

// Orders a subgroup's accesses to workgroup memory, without waiting for the other subgroups.
void subgroup_barrier() {
  controlBarrier(gl_ScopeSubgroup, gl_ScopeSubgroup, gl_StorageSemanticsShared, gl_SemanticsAcquireRelease);
}
