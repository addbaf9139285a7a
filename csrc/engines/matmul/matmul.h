// The matrix product engine. Views say where the elements lie, and a formula finishes each sum.
//
//   Matmul matmul("addmm", out.device(), dtype);
//   const Array bias = matmul.reads(biases);
//   matmul.run(left, right, out, [&](Value batch, Value row, Value column, Value sum) {
//     return sum + bias.load(column);
//   });
#pragma once

#include "engines/matmul/operands/matrices.h"
#include "launch/launch.h"

namespace torch_vk {

class Matmul : public Launch {
 public:
  using Epilogue = Keyed<Value(Value batch, Value row, Value column, Value sum)>;

  // The factors' elements must be numbers that `dtype` holds. Sums are kept in its compute type.
  Matmul(const char* name, c10::Device device, ScalarType dtype) : Launch(name, device), dtype_(dtype) {}

  // The epilogue is called once for each result that exists, and may read that result's old value.
  void run(const Matrices& left, const Matrices& right, const Matrices& result, Epilogue finish);
  void run(const Matrices& left, const Matrices& right, const Matrices& result);

 private:
  ScalarType dtype_;
};

// Whether large products of this dtype go to the device's matrix units, as they are or scaled to float16.
bool has_matrix_units(const Launch& launch, ScalarType dtype);

}  // namespace torch_vk
