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

namespace matmul {
struct WeightFormat;
}

// Quantized weights: a line of whole blocks for each column of the result.
struct PackedWeights {
  // Codes that lie otherwise than the format needs are copied, and stay packed.
  PackedWeights(std::string_view format, const at::Tensor& codes, int64_t depth,
                c10::ArrayRef<at::Tensor> scales = {}, int64_t group = 1);

  const matmul::WeightFormat* format;
  at::Tensor codes;  // bytes, by lines
  int64_t depth;
  c10::SmallVector<at::Tensor, 1> scales;  // flat
  int64_t group;                           // the weights that share them: a power of two
};

struct Matrices {
  // Of two or three dims.
  Matrices(const at::Tensor& plain);
  Matrices(at::Tensor tensor, IndexDims batch, IndexDims rows, IndexDims columns)
      : tensor(std::move(tensor)),
        batch(std::move(batch)),
        rows(std::move(rows)),
        columns(std::move(columns)) {}

  // A right factor, or several whose lines follow one another. Tiles round its numbers to `dtype`.
  Matrices(PackedWeights packed, c10::ScalarType dtype, int64_t batches = 1);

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
  std::optional<PackedWeights> weights = {};  // with them, `tensor` has only a dtype

  // For groups whose bounds only the device knows. Both are int32, with a row for each batch.
  at::Tensor table = {};   // the number to take for the batch's, and then the start and size of one axis
  at::Tensor depths = {};  // of a factor: how many of the terms count. Where none does, no result is stored.
};

}  // namespace torch_vk
