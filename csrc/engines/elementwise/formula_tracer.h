// Finds the formula behind a call of an operator, by making the call while nothing may launch.
// So whatever is one Pointwise can be fused, and gives the bits that it gives alone.
#pragma once

#include "engines/elementwise/pointwise.h"

namespace torch_vk {

// A formula with all that one call has settled: its dtypes, and the numbers among its arguments.
struct SettledFormula {
  struct Parameter {
    std::optional<size_t> operand;  // or else it is the number
    ScalarType dtype;
    RawElement number;
  };

  const char* name;
  PointwiseFormula formula;
  ScalarType common;
  ScalarType result;
  std::vector<Parameter> parameters;
};

class FormulaTracer {
 public:
  // Nothing, unless what `call` returns is one formula of all the operands.
  static std::optional<SettledFormula> find(c10::function_ref<at::Tensor()> call,
                                            c10::ArrayRef<at::Tensor> operands);

  // Whether a tracer takes this call, which must then do nothing.
  static bool try_note(const Pointwise& op, const at::TensorIteratorBase& iter,
                       c10::ArrayRef<ScalarType> input_dtypes, c10::ArrayRef<c10::Scalar> arguments,
                       ScalarType argument_dtype);

 private:
  static inline thread_local FormulaTracer* open_ = nullptr;

  c10::ArrayRef<at::Tensor> operands_;
  std::optional<SettledFormula> found_;
  at::Tensor result_;
};

}  // namespace torch_vk
