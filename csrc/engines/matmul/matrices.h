// A tensor seen as a batch of matrices. Each of the three indices is a number whose digits move through the
// tensor, so transposes, groups and the patches of a convolution need no copy.
#pragma once

#include <ATen/core/Tensor.h>

namespace torch_vk {

struct Digit {
  int64_t size;
  int64_t stride;
  int axis = -1;  // if any, the one that it moves along by `step`
  int64_t step = 0;
};

// The slowest first, and at least one.
using Digits = c10::SmallVector<Digit, 4>;

int64_t count_of(const Digits& digits);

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
  Matrices(at::Tensor tensor, Digits batch, Digits rows, Digits columns)
      : tensor(std::move(tensor)),
        batch(std::move(batch)),
        rows(std::move(rows)),
        columns(std::move(columns)) {}

  Matrices transposed() const;
  // Drops the axes that nothing leaves, and merges digits where it can.
  void simplify();

  // Whether neighbouring columns are nearer in memory than neighbouring rows.
  bool lies_along_rows() const;
  Packing packing(int width) const;

  at::Tensor tensor;
  Digits batch, rows, columns;
  int64_t origin = 0;  // the offset where all digits are zero
  c10::SmallVector<Axis, 3> axes = {};
};

}  // namespace torch_vk
