// The kernels that the matrix product engine chooses among. For that engine only.
#pragma once

#include "engines/matmul/matmul.h"

namespace torch_vk::matmul {

// A product whose formulas' handles belong to the launch that is passed along with it.
struct Product {
  Matmul::Shape shape;
  ScalarType dtype;
  Matmul::Factor left;
  Matmul::Factor right;
  Matmul::Epilogue store;

  ScalarType sum_type() const { return compute_type(dtype); }
  int64_t results() const { return shape.batches * shape.rows * shape.columns; }
};

// The longest run of k that one thread may sum.
int64_t longest_sum(const Launch& launch);

// Cuts long sums into parts, to bound a thread's time, and to occupy the device when there are few jobs.
class Parts {
 public:
  // `jobs_to_fill` jobs occupy the device, and each part makes `jobs` of them.
  Parts(Launch& launch, const Product& product, int64_t jobs, int64_t jobs_to_fill);

  int64_t count() const { return count_; }
  int64_t length() const { return length_; }

  // Within a kernel.
  Value begin(Value part) const { return part * step_; }
  Value end(Value part) const { return minimum(part * step_ + step_, depth_); }
  void store(Value part, Value batch, Value row, Value column, Value sum) const;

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
  Tiles(Launch& launch, const Product& product, int height, int width);

  struct Place {
    Value part, batch, row, column;
  };

  // Runs `formula` with each workgroup's place; `depth` steps of k make one round of its loop.
  void run(int threads, int depth, Keyed<void(const Place&)> formula);

  // Within the formula.
  Value rows() const { return rows_; }
  Value columns() const { return columns_; }
  const Parts& parts() const { return parts_; }

 private:
  Launch& launch_;
  const Product& product_;
  int height_;
  int width_;
  int64_t count_;
  Parts parts_;
  Value rows_;
  Value columns_;
};

// The sum over a range of k, in runs so that its error grows no faster than in a blocked CPU kernel.
Value dot_in_runs(const Product& product, Value batch, Value row, Value column, Value begin, Value end);

// A thread or a team for each result: for vectors, tiny matrices and emulated arithmetic.
void multiply_by_dots(Launch& launch, const Product& product);

// A strip of results for each thread, with no barriers: for software renderers.
void multiply_by_strips(Launch& launch, const Product& product);

// Tiles that pass through workgroup memory: for GPUs.
void multiply_by_tiles(Launch& launch, const Product& product);

// Emulated float64 and complex128, through exact products of small integers.
bool residues_pay(const Launch& launch, const Product& product);
void multiply_by_residues(Launch& launch, const Product& product);

// Whether tiles of this dtype go to the device's matrix units.
bool has_matrix_units(const Launch& launch, ScalarType dtype);

}  // namespace torch_vk::matmul
