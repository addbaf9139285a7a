// What is left to do in a reduction to bands. Its first column becomes the next reflector.
#pragma once

#include "ops/linalg/common/reflection.h"
#include "ops/linalg/common/slices.h"

namespace torch_vk::linalg {

// Each reflector subtracts an outer product from the matrix. Those terms wait in a border, their columns to
// the right and their rows below, until one matrix product applies a whole panel of them.
struct Remainder {
  int64_t rows() const { return bordered.size(1) - border; }
  int64_t columns() const { return bordered.size(2) - border; }
  at::Tensor matrix() const { return bordered.slice(1, 0, rows()).slice(2, 0, columns()); }
  bool is_full() const { return terms == border; }
  // How many dot products the next step reads.
  int64_t dots() const { return is_full() || rows() == 0 ? 0 : columns() + terms; }

  // What follows a step that adds so many terms, with its column still to be made. `rest` views `bordered`.
  Remainder after(const at::Tensor& rest, int64_t new_terms) const;
  // Applies all terms, and takes the column from the matrix.
  void begin_panel();

  at::Tensor bordered;
  int64_t border;
  Column column;  // with the terms applied
  int64_t terms = 0;
  at::Tensor row_major = {};  // a copy of the matrix as the panel began, if its rows were strided
  // The dot products of the column's tail with the tails of all columns, the terms' too. The column itself
  // stands in for column 0. Each slice has a share, for which it scales the column by its own power of two.
  at::Tensor shares = {};     // (batch, slice, column)
  at::Tensor exponents = {};  // (batch, slice)
};

// Makes the column of a Remainder within a kernel, and its shares.
class RemainderWriter {
 public:
  RemainderWriter(Launch& launch, const Remainder& rest);

  // From Slice::each. `newest` is in the last term's column, which this launch makes too.
  void store(const Slice& slice, Value own, Value element, Value newest) const;
  // Afterwards.
  void store_shares(const Slice& slice) const;

 private:
  void scale_tail(const Slice& slice) const;
  Value dot_with_tail(const Slice& slice, const Array& matrices, Value column) const;

  ColumnWriter column_;
  Array bordered_, row_major_, shares_, exponents_;
  Value columns_, dots_;
  bool unrolls_;
};

// Packs the reflector of a Remainder's column within a kernel, and adds its term.
class Reflector {
 public:
  // What it does to column `place + 1`.
  struct Effect {
    Value own, place;
    Value projection, new_head;
    c10::function_ref<Value()> vector;  // element `place` of the reflector's, if it has one
  };

  Reflector(Launch& launch, const Remainder& rest, const at::Tensor& taus);
  static Slices::Work work(const Remainder& rest, int64_t results);

  void apply(const Slice& slice, c10::function_ref<void(const Effect&)> use) const;

 private:
  void add_up_shares(const Slice& slice) const;

  ColumnReader column_;
  Array bordered_, shares_, exponents_, taus_;
  Value columns_, terms_;
};

}  // namespace torch_vk::linalg
