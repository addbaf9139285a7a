// One tile of a matrix product per workgroup of SIDE x SIDE threads, each holding SPAN x SPAN sums.
// The generator defines Number, SIDE, SPAN, DEPTH and these functions, over places within the tile:
//   Number zero(), multiply_add(a, b, sum), load_left(i, k), load_right(j, k); store(i, j, sum)
// The loads give zero past the end of k, and the store ignores places outside the result.

const int TILE = SIDE * SPAN;
const int THREADS = SIDE * SIDE;
const int FETCHES = DEPTH * TILE / THREADS;
// A thread's rows and columns come in runs of neighbours, which a driver can read in one access.
const int RUN = SPAN < 4 ? SPAN : 4;

// Two buffers: one is filled while the other is read. Padded against bank conflicts when filled along k.
shared Number left_tiles[2][DEPTH][TILE + 4];
shared Number right_tiles[2][DEPTH][TILE + 4];

// Gives (position across, k), such that neighbouring threads read neighbouring memory.
ivec2 place_in_tile(int fetch, bool along_k) {
  int slot = fetch * THREADS + i32_thread();
  return mix(ivec2(slot & (TILE - 1), slot / TILE), ivec2(slot / DEPTH, slot & (DEPTH - 1)), bvec2(along_k));
}

int owned_place(int owner, int number) { return (number / RUN * SIDE + owner) * RUN + (number & (RUN - 1)); }

void multiply_tile(i32 length, bool left_along_k, bool right_along_k) {
  int across = i32_thread() & (SIDE - 1);
  int down = i32_thread() / SIDE;
  Number sums[SPAN * SPAN];
  [[unroll]] for (int place = 0; place < SPAN * SPAN; ++place)
    sums[place] = zero();

  // Each round asks memory for the next slice, and multiplies the last one while that is on its way.
  int filling = 0;
  for (int k = 0; k < length + DEPTH; k += DEPTH) {
    Number lefts[FETCHES];
    Number rights[FETCHES];
    if (k < length) {
      [[unroll]] for (int fetch = 0; fetch < FETCHES; ++fetch) {
        ivec2 left = place_in_tile(fetch, left_along_k);
        ivec2 right = place_in_tile(fetch, right_along_k);
        lefts[fetch] = load_left(left.x, k + left.y);
        rights[fetch] = load_right(right.x, k + right.y);
      }
    }
    if (k > 0) {
      for (int step = 0; step < DEPTH; ++step) {
        Number row[SPAN];
        [[unroll]] for (int j = 0; j < SPAN; ++j)
          row[j] = right_tiles[1 - filling][step][owned_place(across, j)];
        [[unroll]] for (int i = 0; i < SPAN; ++i) {
          Number factor = left_tiles[1 - filling][step][owned_place(down, i)];
          [[unroll]] for (int j = 0; j < SPAN; ++j)
            sums[i * SPAN + j] = multiply_add(factor, row[j], sums[i * SPAN + j]);
        }
      }
    }
    if (k < length) {
      [[unroll]] for (int fetch = 0; fetch < FETCHES; ++fetch) {
        ivec2 left = place_in_tile(fetch, left_along_k);
        ivec2 right = place_in_tile(fetch, right_along_k);
        left_tiles[filling][left.y][left.x] = lefts[fetch];
        right_tiles[filling][right.y][right.x] = rights[fetch];
      }
    }
    barrier();
    filling = 1 - filling;
  }

  // Shifting the sums keeps them in registers, and the epilogue in one copy.
  [[dont_unroll]] for (int i = 0; i < SPAN; ++i) {
    [[dont_unroll]] for (int j = 0; j < SPAN; ++j) {
      store(owned_place(down, i), owned_place(across, j), sums[0]);
      [[unroll]] for (int next = 1; next < SPAN; ++next)
        sums[next - 1] = sums[next];
    }
    [[unroll]] for (int next = SPAN; next < SPAN * SPAN; ++next)
      sums[next - SPAN] = sums[next];
  }
}
