// The steps that QR and the reductions share, in making a Householder reflector and applying it.
#pragma once

#include "ops/linalg/matrices.h"

namespace torch_vk::linalg {

// What turns a column into its reflector.
struct Mirror {
  // `tail_squares` is the sum over all but the head, of the column times 2^exponent.
  Mirror(Value head, Value exponent, Value tail_squares, Value has_tail);

  Value vector_element(Value x) const { return times_power_of_two(x, exponent) * factor; }
  // conj(tau) v^H a, for a column a with this head, whose tail has this dot product with the scaled tail.
  Value projection(Value head, Value dot) const { return conj(tau) * (head + conj(factor) * dot); }

  Value exponent, new_head, tau, factor;
};

// The column that is to become a reflector. The launch that writes it also finds its scale, which keeps its
// squares within range.
struct Column {
  // Copies column 0 of `a`, and has room for the scales of so many more.
  static Column first_of(const at::Tensor& a, int64_t more);
  // The next one, still to be written.
  Column next(int64_t length) const { return {new_vectors(elements, length), scales.slice(1, 1)}; }

  // (batch, 2, columns): the head of each column of `a`, and its tail's dot product with the scaled tail of
  // this one, which stands in for column 0.
  at::Tensor dot_with(const at::Tensor& a) const;

  at::Tensor elements;
  at::Tensor scales;  // its own, then those of later columns
};

// A Column within a kernel.
class ColumnWriter {
 public:
  ColumnWriter(Launch& launch, const Column& column)
      : elements_(launch.writes(column.elements)), scales_(launch.writes(column.scales)) {}
  void store(Value batch, Value i, Value x) const;

 private:
  Array elements_, scales_;
};

class ColumnReader {
 public:
  ColumnReader(Launch& launch, const Column& column, const at::Tensor& dots)
      : elements_(launch.reads(column.elements)),
        scales_(launch.reads(column.scales)),
        dots_(launch.reads(dots)) {}

  Value length() const { return elements_.size(1); }
  Value element(Value batch, Value i) const { return elements_.load({batch, i}); }
  Value head_of(Value batch, Value column) const { return dots_.load({batch, 0, column}); }
  Value dot_of(Value batch, Value column) const { return dots_.load({batch, 1, column}); }
  Mirror mirror(Value batch) const;

 private:
  Array elements_, scales_, dots_;
};

}  // namespace torch_vk::linalg
