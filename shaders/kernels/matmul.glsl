// One tile of a matrix product per workgroup of SIDE x SIDE threads, each holding SPAN x SPAN sums.
// The generator defines Number, SIDE, SPAN, DEPTH and these functions:
//   Number zero(), multiply_add(a, b, sum), load_left(i, k), load_right(k, j); store(i, j, sum)
// The loads give zero outside the matrices, and the store ignores such places.

const int TILE = SIDE * SPAN;
const int THREADS = SIDE * SIDE;

// Padded against bank conflicts when threads fill a tile along k.
shared Number left_tile[DEPTH][TILE + 1];
shared Number right_tile[DEPTH][TILE + 1];

// Gives (k, position across), such that neighbouring threads read neighbouring memory.
ivec2 place_in_tile(int slot, bool along_k) {
  return mix(ivec2(slot / TILE, slot & (TILE - 1)), ivec2(slot & (DEPTH - 1), slot / DEPTH), bvec2(along_k));
}

void multiply_tile(i32 row, i32 column, i32 length, bool left_along_k, bool right_along_k) {
  int thread = i32_thread();
  int across = thread & (SIDE - 1);
  int down = thread / SIDE;

  Number sums[SPAN][SPAN];
  [[unroll]] for (int i = 0; i < SPAN; ++i) {
    [[unroll]] for (int j = 0; j < SPAN; ++j)
      sums[i][j] = zero();
  }

  for (int k = 0; k < length; k += DEPTH) {
    [[unroll]] for (int first = 0; first < DEPTH * TILE; first += THREADS) {
      ivec2 left = place_in_tile(first + thread, left_along_k);
      ivec2 right = place_in_tile(first + thread, right_along_k);
      left_tile[left.x][left.y] = load_left(row + left.y, k + left.x);
      right_tile[right.x][right.y] = load_right(k + right.x, column + right.y);
    }
    barrier();
    // A variable bound keeps this loop rolled, so an emulated multiply_add is compiled once.
    int steps = SPAN == 1 ? min(DEPTH, length - k) : DEPTH;
    for (int step = 0; step < steps; ++step) {
      Number rights[SPAN];
      [[unroll]] for (int j = 0; j < SPAN; ++j)
        rights[j] = right_tile[step][across + j * SIDE];
      [[unroll]] for (int i = 0; i < SPAN; ++i) {
        Number left = left_tile[step][down + i * SIDE];
        [[unroll]] for (int j = 0; j < SPAN; ++j)
          sums[i][j] = multiply_add(left, rights[j], sums[i][j]);
      }
    }
    barrier();
  }

  [[dont_unroll]] for (int place = 0; place < SPAN * SPAN; ++place) {
    store(row + down + place / SPAN * SIDE, column + across + (place & (SPAN - 1)) * SIDE, sums[0][0]);
    // Shifting the sums down keeps them in registers, and the epilogue in one copy.
    [[unroll]] for (int next = 1; next < SPAN * SPAN; ++next) {
      sums[(next - 1) / SPAN][(next - 1) & (SPAN - 1)] = sums[next / SPAN][next & (SPAN - 1)];
    }
  }
}
