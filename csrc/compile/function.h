// A user's function of single numbers, such as flex_attention's, as a formula that any engine can call.
#pragma once

#include "compile/interpreter.h"

namespace torch_vk::compile {

class Function {
 public:
  // The program has no loop. Its integers are the sizes and then the strides of each tensor that it captures.
  Function(Program program, Ids results, double cost);

  // The function must outlive what this gives.
  UserFormula::Source with(std::vector<at::Tensor> captured) const;

 private:
  class InLaunch;

  Program program_;
  Ids results_;
  double cost_;
  const void* identity_;
  Ids with_arguments_;
};

// Along the first dim of tensors of one shape. `combine` takes an element of each, and then a later one.
std::vector<at::Tensor> scan(const Function& combine, const std::vector<at::Tensor>& tensors);

}  // namespace torch_vk::compile
