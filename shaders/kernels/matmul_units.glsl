// One tile of a matrix product per workgroup of 2 x 2 subgroups, each holding SPAN x SPAN cooperative
// matrices of M x N sums. The generator defines those, K, Element, PACKED (elements in a word), Number,
// the loads and the store of kernels/matmul.glsl, and `uint element_bits(Number)`.
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require

#define LeftMatrix coopmat<Element, gl_ScopeSubgroup, M, K, gl_MatrixUseA>
#define RightMatrix coopmat<Element, gl_ScopeSubgroup, K, N, gl_MatrixUseB>
#define SumMatrix coopmat<Number, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>

const int HEIGHT = 2 * SPAN * M;
const int WIDTH = 2 * SPAN * N;
const int WORDS = 16;  // of one row or column, along k
const int STRIDE = WORDS + 4;
const int DEPTH = WORDS * PACKED;

shared uint left_tile[HEIGHT * STRIDE];
shared uint right_tile[WIDTH * STRIDE];
shared Number finished[4 * M * N];

// Gives (line, word), such that neighbouring threads read neighbouring memory.
ivec2 word_in_tile(int slot, int lines, bool along_k) {
  return mix(ivec2(slot % lines, slot / lines), ivec2(slot / WORDS, slot % WORDS), bvec2(along_k));
}

#define FILL_TILE(tile, lines, load, along_k)                                   \
  for (int slot = i32_thread(); slot < lines * WORDS; slot += WORKGROUP_SIZE) { \
    ivec2 place = word_in_tile(slot, lines, along_k);                           \
    uint word = 0u;                                                             \
    [[unroll]] for (int lane = 0; lane < PACKED; ++lane) {                      \
      uint bits = element_bits(load(place.x, k + place.y * PACKED + lane));     \
      word = bitfieldInsert(word, bits, lane * 32 / PACKED, 32 / PACKED);       \
    }                                                                           \
    tile[place.x * STRIDE + place.y] = word;                                    \
  }

void multiply_tile(i32 length, bool left_along_k, bool right_along_k) {
  int subgroup = int(gl_SubgroupID);
  int top = (subgroup >> 1) * SPAN * M;
  int side = (subgroup & 1) * SPAN * N;
  SumMatrix sums[SPAN * SPAN];
  [[unroll]] for (int place = 0; place < SPAN * SPAN; ++place)
    sums[place] = SumMatrix(Number(0));

  for (int k = 0; k < length; k += DEPTH) {
    FILL_TILE(left_tile, HEIGHT, load_left, left_along_k)
    FILL_TILE(right_tile, WIDTH, load_right, right_along_k)
    barrier();
    for (int word = 0; word < WORDS; word += K / PACKED) {
      RightMatrix rights[SPAN];
      [[unroll]] for (int j = 0; j < SPAN; ++j) {
        coopMatLoad(rights[j], right_tile, (side + j * N) * STRIDE + word, STRIDE,
                    gl_CooperativeMatrixLayoutColumnMajor);
      }
      [[unroll]] for (int i = 0; i < SPAN; ++i) {
        LeftMatrix left;
        coopMatLoad(left, left_tile, (top + i * M) * STRIDE + word, STRIDE,
                    gl_CooperativeMatrixLayoutRowMajor);
        [[unroll]] for (int j = 0; j < SPAN; ++j)
          sums[i * SPAN + j] = coopMatMulAdd(left, rights[j], sums[i * SPAN + j]);
      }
    }
    barrier();
  }

  // Which thread holds which sum is the driver's secret, so they reach the epilogue through memory.
  [[dont_unroll]] for (int place = 0; place < SPAN * SPAN; ++place) {
    coopMatStore(sums[0], finished, subgroup * M * N, N, gl_CooperativeMatrixLayoutRowMajor);
    barrier();
    [[dont_unroll]] for (int own = int(gl_SubgroupInvocationID); own < M * N; own += WORKGROUP_SIZE / 4) {
      store(top + place / SPAN * M + own / N, side + place % SPAN * N + own % N,
            finished[subgroup * M * N + own]);
    }
    barrier();
    [[unroll]] for (int next = 1; next < SPAN * SPAN; ++next)
      sums[next - 1] = sums[next];
  }
}
