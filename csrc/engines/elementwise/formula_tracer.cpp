#include "engines/elementwise/formula_tracer.h"

#include <c10/util/ScopeExit.h>

namespace torch_vk {

std::optional<SettledFormula> FormulaTracer::find(c10::function_ref<at::Tensor()> call,
                                                  c10::ArrayRef<at::Tensor> operands) {
  FormulaTracer tracer;
  tracer.operands_ = operands;
  open_ = &tracer;
  Launch::forbidden = true;
  const auto closes = c10::make_scope_exit([] {
    open_ = nullptr;
    Launch::forbidden = false;
  });
  const at::Tensor result = call();
  if (!tracer.found_ || !result.is_same(tracer.result_)) return std::nullopt;
  std::set<size_t> used;
  for (const SettledFormula::Parameter& parameter : tracer.found_->parameters) {
    if (parameter.operand) used.insert(*parameter.operand);
  }
  return used.size() == operands.size() ? tracer.found_ : std::nullopt;
}

bool FormulaTracer::try_note(const Pointwise& op, const at::TensorIteratorBase& iter,
                             c10::ArrayRef<ScalarType> input_dtypes, c10::ArrayRef<c10::Scalar> arguments,
                             ScalarType argument_dtype) {
  if (open_ == nullptr) return false;
  TORCH_CHECK_NOT_IMPLEMENTED(!open_->found_ && iter.noutputs() == 1, op.name, " is not one formula");
  SettledFormula found{op.name, op.formula, iter.common_dtype(), iter.dtype(0), {}};
  const c10::ArrayRef<at::Tensor> operands = open_->operands_;
  for (int i = 0; i < iter.ninputs(); ++i) {
    const at::Tensor& input = iter.input(i);
    const auto* const given = std::ranges::find_if(operands, [&](auto& it) { return it.is_same(input); });
    if (given != operands.end()) {
      found.parameters.push_back({given - operands.begin(), input_dtypes[i], {}});
    } else {
      TORCH_CHECK_NOT_IMPLEMENTED(input.is_cpu() && input.dim() == 0, op.name, " reads a temporary");
      found.parameters.push_back(
          {std::nullopt, input_dtypes[i], cast_element(input.item(), input_dtypes[i])});
    }
  }
  for (const c10::Scalar& argument : arguments)
    found.parameters.push_back({std::nullopt, argument_dtype, checked_element(argument, argument_dtype)});
  open_->found_ = std::move(found);
  open_->result_ = iter.output(0);
  return true;
}

}  // namespace torch_vk
