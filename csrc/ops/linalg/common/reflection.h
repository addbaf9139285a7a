// The steps that QR and the reductions share, in making a Householder reflector and applying it.
#pragma once

#include "ops/linalg/common/matrices.h"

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
  // An empty one, with room for the scales of so many more.
  static Column before_first(const at::Tensor& like, int64_t more);
  // The next one, still to be written.
  Column next(int64_t length) const { return {new_vectors(elements, length), scales.slice(1, 1)}; }

  at::Tensor elements;
  at::Tensor scales;  // its own, then those of later columns
};

// The power of two by which to scale the column.
Value exponent_for_scale(Value scale);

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
  ColumnReader(Launch& launch, const Column& column)
      : elements_(launch.reads(column.elements)), scales_(launch.reads(column.scales)) {}

  Value length() const { return elements_.size(1); }
  Value element(Value batch, Value i) const { return elements_.load({batch, i}); }
  Value exponent(Value batch) const { return exponent_for_scale(scales_.load({batch, 0})); }
  Mirror mirror(Value batch, Value tail_squares) const {
    return {element(batch, 0), exponent(batch), tail_squares, tail_squares != 0};
  }

 private:
  Array elements_, scales_;
};

}  // namespace torch_vk::linalg
