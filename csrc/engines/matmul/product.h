// What the kernels of the matrix product engine share. For that engine only.
#pragma once

#include "engines/core/loop_segments.h"
#include "engines/matmul/fused_epilogue.h"
#include "engines/matmul/matmul.h"
#include "engines/matmul/operands/pack_loader.h"

namespace torch_vk::matmul {

// A float32 sum of more than kLongestPlainSum terms is added up in runs, which bounds its error by 1e-5.
constexpr int64_t kLongestPlainSum = 4096;
constexpr int kRunLength = 512;

bool sums_in_runs(ScalarType dtype, int64_t terms);

// The longest part of a sum. It bounds a thread's time.
int64_t longest_sum(const Launch& launch);

// For the watchdog: the simple operations that one multiply-add is worth in a lean loop.
double term_cost(const Launch& launch, ScalarType dtype, bool on_units);

enum Side : uint8_t { kLeft, kRight };

struct Shape {
  int64_t batches, rows, columns, depth;

  int64_t results() const { return batches * rows * columns; }
};

// How long sums are cut. A check chooses, so that its small sample takes the paths of a large product.
enum class Cuts : uint8_t { kAsNeeded, kNone, kShortSegments };

// Both factors have a line for each row or column of the result, and k for their columns.
struct Operands {
  Shape shape;
  ScalarType dtype;
  Matrices left, right, result;
  Cuts cuts = Cuts::kAsNeeded;
  const FusedEpilogue* fused = nullptr;  // the launch, if it is one
};

constexpr auto kAsSummed = [](Value /*batch*/, Value /*row*/, Value /*column*/, Value sum) { return sum; };

// A product whose handles belong to the launch that is passed along with it. The formulas are only called
// with coordinates that are in range.
struct Product {
  Shape shape;
  ScalarType dtype;
  c10::function_ref<Value(Value batch, Value row, Value k)> left;
  c10::function_ref<Value(Value batch, Value k, Value column)> right;
  // The sums of neighbouring columns. Their count divides `store_width`, and the first column.
  c10::function_ref<void(Value batch, Value row, Value column, const Values& sums)> store;
  int store_width = 1;
  const View* left_view = nullptr;
  const View* right_view = nullptr;
  Cuts cuts = Cuts::kAsNeeded;
  // If there is one, a tile's elements are multiplied by this number for their line, and become float16.
  c10::function_ref<Value(Side side, Value batch, Value line)> scale_to_half = {};

  ScalarType sum_type() const { return compute_type(dtype); }
};

// How many neighbouring results one access stores.
constexpr int kMostStored = 8;
int store_width_of(const Launch& launch, const Matrices& result);

using KeyedLayouts = std::array<KeyedLayout, 2>;
KeyedLayouts specialize_layouts(Launch& launch, const Product& product);

void with_product(Launch& launch, const Operands& operands, Matmul::Epilogue finish,
                  c10::function_ref<void(const Product&)> use);

// Cuts long sums into parts, to bound a thread's time, and to occupy the device when there are few jobs.
class SplitK {
 public:
  SplitK(Launch& launch, const Product& product, int64_t wanted, int64_t longest);

  int64_t count() const { return count_; }
  int64_t length() const { return length_; }

  // Within a kernel.
  Value begin(Value part) const { return part * step_; }
  Value end(Value part, Value batch) const;
  Value depth(Value batch) const;
  bool may_be_empty() const { return product_.left_view != nullptr && product_.left_view->has_depths(); }
  void store(Value part, Value batch, Value row, Value column, const Values& sums) const;

  // After that kernel: adds the parts up and runs the epilogue, unless there was only one.
  void merge(Launch& launch) const;

 private:
  const Product& product_;
  int64_t length_;
  int64_t count_;
  Value step_;
  Value depth_;
  Array partial_;
};

// One workgroup for each tile of the result and each part.
class Tiles {
 public:
  struct Place {
    Value part, batch, row, column;
  };

  Tiles(Launch& launch, const Product& product, int height, int width, const SplitK& parts);

  int64_t groups() const { return count_ * parts_.count(); }

  // Runs `formula` with each workgroup's place; `depth` steps of k make one round of its loop.
  void run(int threads, int depth, Keyed<void(const Place&)> formula);
  // For a lean loop, whose threads carry `carried` sums from segment to segment.
  LoopSegments segments(int threads, bool on_units, int carried) const;
  void run(LoopSegments& segments, Keyed<void(const Place&)> formula);

  // Within the formula.
  Value rows() const { return rows_; }
  Value columns() const { return columns_; }
  const SplitK& parts() const { return parts_; }
  // The sums of neighbouring columns, from a place within the tile. Skips those past the edge.
  void store(const Place& place, Value i, Value j, const Values& sums) const;

 private:
  Launch& launch_;
  const Product& product_;
  int height_;
  int width_;
  int64_t count_;
  const SplitK& parts_;
  Value rows_;
  Value columns_;
};

// For kernels of tiles. How a sum is cut must not depend on their size, which timing may choose.
int64_t parts_for_tiles(const Launch& launch, const Shape& shape);
SplitK split_for_tiles(Launch& launch, const Product& product);

}  // namespace torch_vk::matmul
