#include "engines/elementwise/pointwise_batch.h"

#include <c10/util/ScopeExit.h>

#include "engines/elementwise/multi_tensor.h"

namespace torch_vk {
namespace {

bool is_plain(const at::TensorBase& tensor, ScalarType dtype) {
  return tensor.scalar_type() == dtype && !tensor.is_conj() && !tensor.is_neg();
}

}  // namespace

void PointwiseBatch::gather(c10::function_ref<void()> calls) {
  PointwiseBatch batch;
  const auto closes = c10::make_scope_exit([outer = std::exchange(open_, &batch)] { open_ = outer; });
  try {
    calls();
  } catch (...) {
    settle();  // the calls before the bad one still count
    throw;
  }
  settle();
}

bool PointwiseBatch::try_add(const Pointwise& op, const at::TensorIteratorBase& iter,
                             c10::ArrayRef<ScalarType> input_dtypes, c10::ArrayRef<c10::Scalar> arguments,
                             ScalarType argument_dtype) {
  if (open_ == nullptr || iter.noutputs() != 1) return false;
  const at::Tensor& out = iter.output(0);
  if (!is_plain(out, iter.common_dtype()) || !out.is_non_overlapping_and_dense()) return false;

  Parameters wanted;
  for (int i = 0; i < iter.ninputs(); ++i) {
    const at::TensorBase& input = iter.input_base(i);
    const bool single = input.numel() == 1;
    if (input.is_cpu() && input.dim() == 0) {
      wanted.push_back({Parameter::kNumber, input_dtypes[i]});
    } else if (is_plain(input, out.scalar_type()) && input.device() == out.device() &&
               (single || (input.sizes() == out.sizes() && same_layout(input, out)))) {
      const auto kind = !single            ? Parameter::kElements
                        : out.numel() == 1 ? Parameter::kElementsOrSingle
                                           : Parameter::kSingle;
      wanted.push_back({kind, out.scalar_type()});
    } else {
      return false;
    }
  }
  // Converted before anything is recorded, since a number that does not fit raises.
  c10::SmallVector<RawElement, 4> numbers(wanted.size());
  for (int i = 0; i < iter.ninputs(); ++i) {
    if (wanted[i].kind == Parameter::kNumber)
      numbers[i] = cast_element(iter.input(i).item(), wanted[i].dtype);
  }
  for (const c10::Scalar& argument : arguments) {
    numbers.push_back(checked_element(argument, argument_dtype));
    wanted.push_back({Parameter::kNumber, argument_dtype});
  }

  PointwiseBatch& batch = *open_;
  if (!batch.continues_with(op, out, wanted)) {
    settle();
    batch.op_ = op;
    batch.parameters_ = wanted;
  }
  for (size_t i = 0; i < wanted.size(); ++i) {
    Parameter& parameter = batch.parameters_[i];
    if (parameter.kind == Parameter::kElementsOrSingle) parameter.kind = wanted[i].kind;
    if (parameter.kind == Parameter::kNumber) {
      std::copy_n(numbers[i].begin(), c10::elementSize(parameter.dtype),
                  std::back_inserter(parameter.numbers));
    } else {
      const at::Tensor& input = iter.input(static_cast<int64_t>(i));
      // The engine wants one element to have the shape of its output.
      const bool reshapes = out.numel() == 1 && input.sizes() != out.sizes();
      parameter.tensors.push_back(reshapes ? input.view(out.sizes()) : input);
    }
  }
  batch.outputs_.push_back(out);
  batch.put_off();
  return true;
}

bool PointwiseBatch::continues_with(const Pointwise& op, const at::Tensor& out,
                                    const Parameters& wanted) const {
  const auto agree = [](const Parameter& a, const Parameter& b) {
    const auto [lower, higher] = std::minmax(a.kind, b.kind);
    return a.dtype == b.dtype &&
           (lower == higher || (lower != Parameter::kNumber && higher == Parameter::kElementsOrSingle));
  };
  return !outputs_.empty() && op_->formula.identity() == op.formula.identity() &&
         outputs_[0].device() == out.device() && outputs_[0].scalar_type() == out.scalar_type() &&
         std::ranges::equal(parameters_, wanted, agree);
}

void PointwiseBatch::run() {
  const auto empties = c10::make_scope_exit([&] {
    outputs_.clear();
    parameters_.clear();
  });
  c10::SmallVector<at::TensorList, 4> inputs;
  for (const Parameter& parameter : parameters_) inputs.push_back(parameter.tensors);
  const size_t step = are_independent(outputs_, inputs) ? outputs_.size() : 1;
  for (size_t first = 0; first < outputs_.size(); first += step) launch(first, step);
}

void PointwiseBatch::launch(size_t first, size_t count) const {
  const at::TensorList outputs = at::TensorList(outputs_).slice(first, count);
  MultiTensor many(op_->name, outputs);
  const List y = many.writes(outputs);
  c10::SmallVector<std::pair<List, size_t>, 4> handles;
  for (const Parameter& parameter : parameters_) {
    if (parameter.kind == Parameter::kNumber) {
      const size_t skipped = first * c10::elementSize(parameter.dtype);
      handles.emplace_back(List(), many.numbers(&parameter.numbers[skipped], parameter.dtype));
    } else {
      const at::TensorList tensors = at::TensorList(parameter.tensors).slice(first, count);
      handles.emplace_back(
          parameter.kind == Parameter::kSingle ? many.reads_single(tensors) : many.reads(tensors), 0);
    }
  }
  many.specialize(op_->formula.identity());
  many.run([&] {
    Values values;
    for (const auto& [list, number] : handles)
      values.push_back(list.defined() ? Value() : many.number(number));
    many.each([&] {
      for (size_t i = 0; i < handles.size(); ++i) {
        if (handles[i].first.defined()) values[i] = handles[i].first.load();
      }
      y.store(op_->formula(outputs[0].scalar_type(), values)[0]);
    });
  });
}

}  // namespace torch_vk
