// matrix_units.glsl in plain GLSL, so that tests can run shapes that the device lacks. A lane holds a run of
// sums in one column, and all the elements of the factors that they need. Subgroups keep in step, since
// workgroup barriers stand in for theirs.
#include "numeric/formats.glsl"

#define SUBGROUP (i32_thread() / LANES)
#define LANE (i32_thread() % LANES)
#define HELD (M * N / LANES)
#define TOP (LANE / N * HELD)
#define COLUMN (LANE % N)

#define BY_ROWS true
#define BY_COLUMNS false

struct LeftMatrix {
  Sum at[HELD * K];
};
struct RightMatrix {
  Sum at[K];
};
struct SumMatrix {
  Sum at[HELD];
};

#if ELEMENT_BYTES == 2
#define ELEMENT_IN(word, place) half_to_f32((word) >> (16 * (place)) & 0xFFFFu)
#else
#define ELEMENT_IN(word, place) bitfieldExtract(int(word), 8 * (place), 8)
#endif
#define IN_WORD (4 / ELEMENT_BYTES)
#define NTH(array, n) ELEMENT_IN(array[(n) / IN_PACK][(n) % IN_PACK / IN_WORD], (n) % IN_WORD)
#define PLACE(first, pitch, by_rows, row, column) \
  (((first) + (by_rows ? (row) : (column)) * (pitch)) * IN_PACK + (by_rows ? (column) : (row)))

#define EACH(count) [[dont_unroll]] for (int n = 0; n < count; ++n)
#define LOAD_LEFT(matrix, array, first, pitch, order) \
  EACH(HELD* K) matrix.at[n] = NTH(array, PLACE(first, pitch, order, TOP + n / K, n % K))
#define LOAD_RIGHT(matrix, array, first, pitch, order) \
  EACH(K) matrix.at[n] = NTH(array, PLACE(first, pitch, order, n, COLUMN))
#define LOAD_SUMS(matrix, array, first, pitch) \
  EACH(HELD) matrix.at[n] = array[first + (TOP + n) * pitch + COLUMN]
#define STORE_SUMS(matrix, array, first, pitch) \
  EACH(HELD) array[first + (TOP + n) * pitch + COLUMN] = matrix.at[n]
#define FIRST_SUM(matrix) matrix.at[0]
#define CLEAR_SUMS(matrix) EACH(HELD) matrix.at[n] = Sum(0)
#define SCALE_SUMS(matrix, factors) EACH(HELD) matrix.at[n] *= factors.at[n]
#define ADD_PRODUCT(matrix, left, right)                                                           \
  EACH(HELD* K / 2)                                                                                \
  matrix.at[2 * n / K] = with_two_terms(matrix.at[2 * n / K], left.at[2 * n], right.at[2 * n % K], \
                                        left.at[2 * n + 1], right.at[2 * n % K + 1])

#if defined(ROUNDS_LIKE_RDNA3) && ELEMENT_BYTES == 2

int exponent_or_least(float x) { return x == 0.0 ? -200 : int(f32_magnitude(x) >> 23) - 127; }

// RDNA3 cuts the sum and two products to one grid, and negates those whose sign is not the sum's by flipping
// their bits. So it is not exact even on whole numbers: -1 + 3 * 8 + 8 * 4 is 55.000004.
float with_two_terms(float sum, float a, float b, float c, float d) {
  vec3 terms = vec3(sum, a * b, c * d);
  float plain = terms.x + terms.y + terms.z;
  if (terms == vec3(0.0) || !f32_isfinite(plain)) return plain;
  int first = terms.y == 0.0 ? -200 : max(exponent_or_least(a), -14) + max(exponent_or_least(b), -14);
  int second = terms.z == 0.0 ? -200 : max(exponent_or_least(c), -14) + max(exponent_or_least(d), -14);
  vec3 sizes = abs(terms);
  int grid = max(max(first, second) - 24, exponent_or_least(max(sizes.x, max(sizes.y, sizes.z))) - 26);
  ivec3 steps = ivec3(ldexp(sizes, ivec3(-grid))) ^ ((floatBitsToInt(terms) ^ floatBitsToInt(sum)) >> 31);
  float total = ldexp(float(steps.x + steps.y + steps.z), grid);
  return f32_signbit(sum) ? -total : total;
}

#else

Sum with_two_terms(Sum sum, Sum a, Sum b, Sum c, Sum d) {
  precise Sum total = sum + a * b + c * d;
  return total;
}

#endif

#define subgroup_barrier() barrier()

shared uint votes;

// In any lane of the workgroup, so that all reach the same barriers.
bool in_any_lane(bool condition) {
  if (i32_thread() == 0) votes = 0u;
  barrier();
  if (condition) atomicOr(votes, 1u);
  barrier();
  bool found = votes != 0u;
  barrier();
  return found;
}
