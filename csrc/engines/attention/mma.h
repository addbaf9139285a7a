// The two matrix products of attention, a tile at a time.
//
// A workgroup owns some rows, which are queries or keys, and meets the other kind tile by tile. It gives each
// pair a weight, and adds the others' vectors by those weights to its rows' sums.
#pragma once

#include "engines/core/loop_segments.h"
#include "engines/matmul/matrices.h"
#include "tune/candidates.h"

namespace torch_vk::attention {

struct Form {
  // Solo threads use no workgroup memory and no barrier. That is the reference kernel, and suits a software
  // renderer.
  enum Kind : uint8_t { kSolo, kStaged, kOnUnits };

  Kind kind = kSolo;
  tune::AttentionConfig config = {};
};

// Whether the matrix units can take vectors of this dtype, with up to so many features.
bool fits_units(const Launch& launch, ScalarType dtype, int64_t features);

// How a workgroup shares a tile.
struct Spans {
  // Becomes part of the launch's key.
  Spans(Launch& launch, const Form& form, ScalarType dtype, int64_t rows, int64_t width);

  int threads() const { return down * across; }
  int tile_rows() const { return own * down; }
  int tile_others() const { return other * across; }
  int tile_columns() const { return column * across; }
  // For the watchdog: a thread's simple operations for each of the others.
  double step_cost(const Launch& launch, int64_t features) const;
  // Whether a workgroup's sums over so many others, of `total`, are added up in runs.
  bool in_runs(int64_t others, int64_t total) const;

  Form::Kind kind;
  ScalarType dtype;
  ScalarType type;  // of the sums
  bool rolled;      // emulated arithmetic is compiled only once in each product
  bool keeps = false;
  int down = 8;
  int across = 1;  // threads that share a row
  // How many rows, others and columns of the sums one thread holds.
  int own = 1;
  int other = 8;
  int column;
};

// The features of one query or key.
struct Vector {
  Pointer pointer;
  Packing packing;
  Value start, stride, last_feature;
  Value exists;

  // Reads past the end of either range repeat the last element.
  Value operator[](Value feature) const {
    return pointer.load(start + minimum(feature, last_feature) * stride);
  }
  // Here they give zeros. The feature is a multiple of the pack's length.
  void load(Value feature, const Pack& into) const;
};

using Vectors = c10::function_ref<Vector(Value number)>;

// Some features of some vectors, in packs of 16 bytes, on their way from memory to workgroup memory.
// Neighbouring threads take neighbouring features.
class TileLoader {
 public:
  struct Crew {
    Value member;
    int size;
  };

  TileLoader(const Crew& crew, ScalarType dtype, Vectors vectors, int count, Value first_feature,
             int features);

  int width() const { return width_; }
  // Features count from the first.
  void unload(c10::function_ref<void(Value vector, Value feature, const Pack&)> put) const;

 private:
  Crew crew_;
  int width_;
  int packs_in_vector_;
  int packs_;
  PackArray held_;
};

// Lives within a kernel. Rows, others and columns count from the start of their tiles.
class AttentionMma {
 public:
  // One of this thread's rows, and its place in an array from new_lanes.
  struct Row {
    Value number, lane;
  };
  using Combine = Value (*)(Value, Value);

  virtual ~AttentionMma() = default;

  // One number for each pair of the tile, or for each row and each of the threads that share it.
  virtual LocalArray new_pairs() const = 0;
  virtual LocalArray new_lanes() const = 0;

  // This thread's rows, and its pairs in one of them, with their places in an array from new_pairs.
  virtual void each_row(c10::function_ref<void(const Row&)> body) const = 0;
  virtual void each_pair(const Row& row, c10::function_ref<void(Value other, Value pair)> body) const = 0;
  // Merges what all threads of a row have left in `lanes`, before share_lanes().
  virtual Value merge(const LocalArray& lanes, const Row& row, Combine combine) const = 0;
  virtual void share_lanes() const {}
  // This thread's place among them.
  virtual Value across() const = 0;

  // As exact as the weights will be.
  virtual Value exp(Value x) const { return torch_vk::exp(x); }
  virtual Combine larger() const { return maximum; }

  // Around the steps for one tile, after which the others go on from `next`.
  virtual void round(Value next, Statements steps) = 0;
  // Gives this thread's pairs their dot products. It passes a barrier, unless threads are solo. On the matrix
  // units `most_features` must be in the kernel's key.
  virtual void multiply(int most_features, Value features, Vectors own, Vectors other,
                        const LocalArray& pairs) = 0;
  virtual void accumulate(const LocalArray& weights, Vectors other) = 0;

  // The sums, and up to one more number for each row.
  virtual void carry(SavedSums& saved) const = 0;

  virtual void rescale(const LocalArray& lanes) const = 0;
  virtual void each_sum(c10::function_ref<void(Value row, Value column, Value sum)> body) const = 0;
};

// `earlier_runs` has room for all workgroups' sums, if they are added up in runs.
std::unique_ptr<AttentionMma> plain_tiles(const Spans& spans, const LoopSegments& segments,
                                          const Pointer& earlier_runs);
std::unique_ptr<AttentionMma> unit_tiles(const Spans& spans);

}  // namespace torch_vk::attention
