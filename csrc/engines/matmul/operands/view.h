// Matrices within a kernel. An element's place is the sum of what its batch, row and column give, so a loop
// has to work out only the share that changes.
#pragma once

#include "engines/matmul/operands/decoder.h"

namespace torch_vk::matmul {

class View {
 public:
  struct Place {
    Value offset;
    Values coordinates;   // along the axes
    Value own_size = {};  // of the one axis, where a table gives it

    Place operator+(const Place& other) const;
  };

  View(Launch& launch, const Matrices& matrices, bool writes);

  const Matrices& matrices() const { return *matrices_; }
  const Pointer& pointer() const { return pointer_; }
  const std::optional<Decoder>& decoder() const { return decoder_; }

  // With what a loop over the columns needs in registers.
  View pinned() const;

  bool has_depths() const { return depths_.defined(); }
  // Of a factor's first `terms`, those that count in this batch.
  Value depth(Value batch, Value terms) const;

  Place batch(Value number) const;
  Place row(Value number) const { return share(rows_, number); }
  Place column(Value number) const { return share(columns_, number); }
  Place at(Value matrix, Value i, Value j) const { return batch(matrix) + row(i) + column(j); }

  void if_exists(const Place& place, Statements then) const;
  Value load(Value matrix, Value line, Value k) const;

 private:
  struct KernelDim {
    Divisor size;  // absent for the slowest digit
    Value stride;
    int axis;
    Value step;
  };
  using KernelDims = c10::SmallVector<KernelDim, 2>;

  static KernelDims kernel_dims(Launch& launch, const IndexDims& digits);
  Place share(const KernelDims& kernel_dims, Value number) const;

  const Matrices* matrices_;
  Pointer pointer_;
  KernelDims batch_, rows_, columns_;
  Place start_;
  Values sizes_;
  Array table_, depths_;
  std::optional<Decoder> decoder_;
};

}  // namespace torch_vk::matmul
