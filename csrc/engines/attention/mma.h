// The two matrix products of attention, a tile at a time.
//
// A workgroup owns some rows, which are queries, and meets the others, which are keys, tile by tile. It gives
// each pair a weight, and adds the others' vectors by those weights to its rows' sums.
#pragma once

#include "engines/matmul/operands/tile_loader.h"
#include "engines/matmul/product.h"
#include "tune/candidates.h"

namespace torch_vk::attention {

struct Form {
  // Solo threads use no workgroup memory and no barrier. That is the reference kernel, and suits a software
  // renderer.
  enum Kind : uint8_t { kSolo, kStaged, kOnUnits };

  Kind kind = kSolo;
  tune::AttentionConfig config = {};
  matmul::Cuts cuts = matmul::Cuts::kAsNeeded;
};

// Whether the matrix units can take vectors of this dtype, with up to so many features.
bool fits_units(const Launch& launch, ScalarType dtype, int64_t features, bool wide = false);

// So many queries, as in decoding, get a workgroup of 64 threads that all serve them.
constexpr int kFewRows = 8;
constexpr int kFewestRows = 4;
constexpr int kSoloOthers = 8;
// The larger tiles need so much workgroup memory.
constexpr uint32_t kRoomySharedBytes = 1 << 15;

// How a workgroup shares a tile.
struct Spans {
  Spans(const Launch& launch, const Form& form, ScalarType dtype, int64_t rows, int64_t width);

  int threads() const { return down * across; }
  int tile_rows() const { return own * down; }
  int tile_others() const { return other * across; }
  int tile_columns() const { return column * across; }
  // For the watchdog: a thread's simple operations for each of the others.
  double step_cost(const Launch& launch, int64_t features) const;
  // Whether a workgroup's sums over so many others, of `total`, are added up in runs.
  bool in_runs(int64_t others, int64_t total) const;

  Form::Kind kind;
  ScalarType dtype;  // that is multiplied
  ScalarType type;   // of the sums
  bool rolled;       // emulated arithmetic is compiled only once in each product
  Flag keeps = 0;
  Flag wide = 0;
  int down = kFewRows;
  int across = 1;  // threads that share a row
  // How many rows, others and columns of the sums one thread holds.
  int own = 1;
  int other = kSoloOthers;
  int column;  // 0 if there are no sums
};

// A tensor with a vector for each query or key.
struct Features {
  matmul::View view;
  std::optional<matmul::KeyedLayout> layout;  // solo threads load no packs
  Value width;
  int most = 0;       // at least that, on the matrix units
  Array bounds = {};  // if these are ScaledVectors
};

// Those of one head of keys, from the start of a tile on.
struct Vectors {
  const Features& of;
  Value batch, first, count;

  Vectors from(Value number) const { return {of, batch, first + number, count}; }
  // Where one starts. Past the last, this and its bound are the last's.
  Value start(Value number) const { return of.view.at(batch, existing(number), 0).offset; }
  Value bound(Value number) const {
    return of.bounds.pointer().load(batch * of.bounds.size(1) + existing(number));
  }
  // Asks for some features of some of them. Those that do not exist are zeros.
  matmul::TileLoader fetch(const matmul::TileLoader::Crew& crew, int vectors, Value first_feature,
                           int features) const;

 private:
  Value existing(Value number) const { return minimum(first + number, count - 1); }
};

// Lives within a kernel. Rows, others and columns count from the start of their tiles.
class AttentionMma {
 public:
  // One of this thread's rows, and its place in an array from new_lanes.
  struct Row {
    Value number, lane;
  };
  using Combine = Value (*)(Value, Value);
  // A sum is doubtful if weights that were too small for float16 could have changed it. That may be absent.
  using SumVisitor = c10::function_ref<void(Value row, Value column, Value sum, Value doubtful)>;

  virtual ~AttentionMma() = default;

  // One number for each pair of the tile, or for each row and each of the threads that share it.
  virtual LocalArray new_pairs() const = 0;
  virtual LocalArray new_lanes() const = 0;

  // This thread's rows, and the place of its j-th pair in one of them, in an array from new_pairs.
  virtual void each_row(c10::function_ref<void(const Row&)> body) const = 0;
  virtual Value pair_at(const Row& row, Value j) const = 0;
  // This thread's share of the sum of a row's pairs. Added up over tiles and merged, the shares give the same
  // bits in every candidate.
  virtual Value share_of_sum(const Row& row, const LocalArray& pairs) const = 0;
  // Merges what all threads of a row have left in `lanes`, before share_lanes().
  virtual Value merge(const LocalArray& lanes, const Row& row, Combine combine) const = 0;
  virtual void share_lanes() const {}
  // This thread's place among them. They hold their pairs in that order.
  virtual Value across() const = 0;

  // As exact as the weights will be.
  virtual Value exp(Value x) const { return torch_vk::exp(x); }
  virtual Combine larger() const { return maximum; }

  // Around the steps for one tile, after which the others go on from `next`.
  virtual void round(Value next, Statements steps) = 0;
  // Gives this thread's pairs their dot products. It passes a barrier, unless threads are solo.
  virtual void multiply(const Vectors& own, const Vectors& other, const LocalArray& pairs) = 0;
  virtual void accumulate(const LocalArray& weights, const Vectors& other, Value first_feature) = 0;

  // The sums, and up to kMostRowStates more numbers for each row.
  static constexpr int kMostRowStates = 2;
  virtual void carry(SavedSums& saved) const = 0;

  virtual void rescale(const LocalArray& lanes) const = 0;
  virtual void each_sum(SumVisitor body) const = 0;
};

// `earlier_runs` has room for all workgroups' sums, if they are added up in runs.
std::unique_ptr<AttentionMma> plain_tiles(const Specialized<Spans>& spans, const LoopSegments& segments,
                                          const Pointer& earlier_runs);
std::unique_ptr<AttentionMma> unit_tiles(const Specialized<Spans>& spans, bool scaled);

}  // namespace torch_vk::attention
