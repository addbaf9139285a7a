// The two matrix products of attention, a tile at a time in less than 16 KiB of workgroup memory.
//
// A workgroup owns some rows, which are queries or keys, and meets the other kind tile by tile. It gives each
// pair a weight, and adds the others' vectors by those weights to its rows' sums.
#pragma once

#include "launch/launch.h"

namespace torch_vk::attention {

constexpr int kThreadsDown = 8;

// How a workgroup shares a tile.
struct Spans {
  // Becomes part of the launch's key.
  Spans(Launch& launch, ScalarType type, int64_t rows, int64_t width);

  // Then no workgroup memory and no barrier is used, which suits a software renderer.
  bool solo() const { return across == 1; }
  int tile_rows() const { return own * kThreadsDown; }
  int tile_others() const { return other * across; }
  int tile_columns() const { return column * across; }

  ScalarType type;
  bool rolled;  // emulated arithmetic is compiled only once in each product
  int across;   // threads that share a row
  // How many rows, others and columns of the sums one thread holds.
  int own;
  int other;
  int column;
};

// The features of one query or key. Reads past the end of either range repeat the last element.
struct Vector {
  Pointer pointer;
  Value start, stride, last_feature;
  Value exists;

  Value operator[](Value feature) const {
    return pointer.load(start + minimum(feature, last_feature) * stride);
  }
};

// Lives within a kernel. Rows, others and columns count from the start of their tiles.
class Tiles {
 public:
  using Vectors = c10::function_ref<Vector(Value number)>;

  explicit Tiles(const Spans& spans);

  // One number for each pair of the tile, or for each row and each of the threads that share it.
  LocalArray new_pairs() const;
  LocalArray new_lanes() const;

  // This thread's rows, and its pairs in one of them, with their places in such arrays.
  void each_row(c10::function_ref<void(Value row, Value lane)> body) const;
  void each_pair(Value row, c10::function_ref<void(Value other, Value pair)> body) const;
  // Merges what all threads of a row have left in `lanes`, before barrier().
  Value merge(const LocalArray& lanes, Value row, Value (*combine)(Value, Value)) const;

  void barrier() const;
  Value across() const { return across_; }

  // Gives this thread's pairs their dot products.
  void multiply(Value depth, Vectors own, Vectors other, const LocalArray& pairs) const;

  void accumulate(const LocalArray& weights, Vectors other) const;
  void rescale(const LocalArray& lanes) const;
  void each_sum(c10::function_ref<void(Value row, Value column, Value sum)> body) const;

 private:
  using Line = c10::function_ref<Value(Value)>;  // by the thread's own count of its rows, or columns

  void repeat(int count, c10::function_ref<void(Value)> body) const;
  void rolled(int count, c10::function_ref<void(Value)> body) const;
  LocalArray zeros(int count) const;
  LocalArray per_row(int count) const;
  void add_outer_product(const LocalArray& sums, int columns, Line left, Line right) const;
  void stage(int vectors, int features, c10::function_ref<void(Value vector, Value feature)> body) const;
  Value row_at(Value i) const { return down_ + i * literal(kThreadsDown); }
  Value across_at(Value j) const { return across_ + j * literal(spans_.across); }
  Value place_at(Value row, int count, Value position) const {
    return spans_.solo() ? position : row * literal(count) + position;
  }
  Value pair_at(Value row, Value other) const { return place_at(row, spans_.tile_others() + 1, other); }
  Value lane_at(Value row) const { return place_at(row, spans_.across, across_); }

  Spans spans_;
  Value down_;
  Value across_;
  std::optional<LocalArray> staging_;
  LocalArray sums_;
};

}  // namespace torch_vk::attention
