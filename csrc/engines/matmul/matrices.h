// A tensor seen as a batch of matrices. Each of the three indices is a number whose dims move through the
// tensor, so transposes, groups and the patches of a convolution need no copy.
#pragma once

#include <ATen/core/Tensor.h>

namespace torch_vk {

struct IndexDim {
  int64_t size;
  int64_t stride;
  int axis = -1;  // if any, the one that it moves along by `step`
  int64_t step = 0;
};

// The slowest first, and at least one.
using IndexDims = c10::SmallVector<IndexDim, 4>;

int64_t count_of(const IndexDims& dims);

// An element exists only if its coordinate along each axis is within the size. Others read as zero, and are
// not stored.
struct Axis {
  int64_t start;
  int64_t size;
};

// How neighbouring columns can move in one access.
struct Packing {
  bool possible = false;
  bool aligned = false;  // to the whole pack, and not just to a word
  bool ragged = false;   // a row's last pack reaches past its end
};

struct Matrices {
  // Of two or three dims.
  Matrices(const at::Tensor& plain);
  Matrices(at::Tensor tensor, IndexDims batch, IndexDims rows, IndexDims columns)
      : tensor(std::move(tensor)),
        batch(std::move(batch)),
        rows(std::move(rows)),
        columns(std::move(columns)) {}

  // A right factor of signed 4-bit codes, each of which stands for code * scale + zero. `codes` has a row of
  // int32 for each column, with the first code in a word's lowest bits. `scales_and_zeros` is contiguous,
  // with the shape (groups along k, columns, 2). A group is a power of two, and at least a word.
  static Matrices coded(at::Tensor codes, int64_t depth, int64_t group, at::Tensor scales_and_zeros);
  // A right factor of bytes, each of which stands for its product with its column's scale, rounded to the
  // scale's dtype. `bytes` has a row for each column, of whole words that are aligned in pairs.
  static Matrices scaled(at::Tensor bytes, at::Tensor scales);

  Matrices transposed() const;
  // Drops the axes that nothing leaves, and merges dims where it can.
  void simplify();

  // Whether neighbouring columns are nearer in memory than neighbouring rows.
  bool lies_along_rows() const;
  Packing packing(int width) const;

  at::Tensor tensor;
  IndexDims batch, rows, columns;
  int64_t origin = 0;  // the offset where all dims are zero
  c10::SmallVector<Axis, 3> axes = {};
  at::Tensor codes = {};  // if there are any, `tensor` holds their scales
  int64_t group = 0;      // or 0 for bytes
};

}  // namespace torch_vk
