// The matrix product engine. Formulas give the two factors' elements and take the sums, so
// transposes, casts, biases and convolutions need no copy.
#pragma once

#include "launch/launch.h"

namespace torch_vk {

class Matmul : public Launch {
 public:
  struct Shape {
    int64_t batches, rows, columns, depth;
    // Whether a factor's neighbours in k are also neighbours in memory. Only speed depends on these.
    bool left_along_k = true;
    bool right_along_k = false;
  };

  using Factor = Keyed<Value(Value batch, Value row, Value column)>;
  using Epilogue = Keyed<void(Value batch, Value row, Value column, Value sum)>;

  // The factors' elements must be numbers that `dtype` holds. Sums are kept in its compute type.
  Matmul(const char* name, c10::Device device, const Shape& shape, ScalarType dtype);

  // The formulas are only called with coordinates that are in range.
  void run(Factor left, Factor right, Epilogue store);

 private:
  Shape shape_;
  ScalarType dtype_;
};

}  // namespace torch_vk
