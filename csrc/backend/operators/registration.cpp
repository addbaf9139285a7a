#include "backend/operators/registration.h"

#include <ATen/ExpandUtils.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <span>

#include "backend/operators/overlap.h"

namespace torch_vk {
namespace {

// An elementwise kernel keeps its own inputs apart, after PyTorch has refused what the CPU refuses.
bool needs_copy(const c10::OperatorHandle& op, const at::Tensor& out, const at::Tensor& input) {
  if (!overlaps(out, input) || op.hasTag(at::Tag::pointwise) || op.hasTag(at::Tag::inplace_view))
    return false;
  return !at::is_expandable_to(input.sizes(), out.sizes()) ||
         at::get_overlap_status(out, input) != at::MemOverlapStatus::Partial;
}

void copy_overlapped_inputs(const c10::OperatorHandle& op, torch::jit::Stack& stack) {
  const std::vector<c10::Argument>& declared = op.schema().arguments();
  const std::span given = std::span(stack).last(declared.size());
  const auto is_written = [&](size_t i) {
    return declared[i].alias_info() && declared[i].alias_info()->isWrite();
  };
  const auto keep_apart_from = [&](const at::Tensor& out) {
    for (size_t i = 0; i < given.size(); ++i) {
      if (given[i].isTensor() && !is_written(i) && needs_copy(op, out, given[i].toTensor()))
        given[i] = copy_apart(given[i].toTensor());
    }
  };
  for (size_t i = 0; i < given.size(); ++i) {
    if (!is_written(i)) continue;
    if (given[i].isTensor()) keep_apart_from(given[i].toTensor());
    if (!given[i].isTensorList()) continue;
    for (const c10::IValue& out : given[i].toListRef()) keep_apart_from(out.toTensor());
  }
}

void call_cpu_kernel(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  copy_overlapped_inputs(op, *stack);
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
}

bool same_inputs(const c10::FunctionSchema& functional, const c10::FunctionSchema& other, size_t outs) {
  const auto& given = other.arguments();
  return given.size() == functional.arguments().size() + outs &&
         static_cast<size_t>(std::ranges::count_if(given, &c10::Argument::is_out)) == outs &&
         std::equal(
             given.begin(), given.end() - static_cast<int64_t>(outs), functional.arguments().begin(),
             [](const c10::Argument& a, const c10::Argument& b) { return *a.real_type() == *b.real_type(); });
}

std::string find_overload(const c10::FunctionSchema& functional, const std::string& name, size_t outs) {
  static const std::vector<c10::OperatorName> all = c10::Dispatcher::singleton().getAllOpNames();
  for (const c10::OperatorName& candidate : all) {
    if (candidate.name != name) continue;
    const auto op = c10::Dispatcher::singleton().findSchema(candidate);
    if (op && op->hasKernelForDispatchKey(c10::DispatchKey::CPU) &&
        same_inputs(functional, op->schema(), outs)) {
      return c10::toString(candidate);
    }
  }
  return "";
}

c10::OperatorHandle find_operator(const char* overload) {
  const c10::OperatorName name = torch::jit::parseName(std::string("aten::") + overload);
  return c10::Dispatcher::singleton().findSchemaOrThrow(name.name.c_str(), name.overload_name.c_str());
}

class OutByCopy final : public c10::OperatorKernel {
 public:
  explicit OutByCopy(const c10::OperatorHandle& functional)
      : functional_(functional), refusal_(OverlapRefusal::of(functional.schema().name())) {}

  void operator()(const c10::OperatorHandle& /*op*/, c10::DispatchKeySet /*keys*/,
                  torch::jit::Stack* stack) const {
    const std::vector<c10::IValue> outs = torch::jit::pop(*stack, functional_.schema().returns().size());
    const std::span arguments = std::span(*stack).last(functional_.schema().arguments().size());
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (arguments[i].isTensor()) refusal_.check(outs[0].toTensor(), arguments[i].toTensor(), i);
    }
    functional_.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::PrivateUse1), stack);
    const std::vector<c10::IValue> results = torch::jit::pop(*stack, outs.size());
    for (size_t i = 0; i < outs.size(); ++i) {
      const at::Tensor& result = results[i].toTensor();
      if (result.defined()) {
        at::assert_no_internal_overlap(outs[i].toTensor());
        prepare_out(outs[i].toTensor(), result.sizes(), result.options());
        outs[i].toTensor().copy_(result);
      }
      stack->push_back(outs[i]);
    }
  }

 private:
  c10::OperatorHandle functional_;
  OverlapRefusal refusal_;
};

}  // namespace

void out_by_copy(torch::Library& library, const char* functional) {
  library.impl(
      detail::find_variants(functional).out.c_str(),
      torch::CppFunction::makeFromBoxedFunctor(std::make_unique<OutByCopy>(find_operator(functional))));
}

void shared_kernels(torch::Library& library, std::initializer_list<const char*> names) {
  for (const char* name : names)
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<&call_cpu_kernel>());
}

detail::Variants detail::find_variants(const char* functional) {
  const c10::FunctionSchema& schema = find_operator(functional).schema();
  Variants variants{find_overload(schema, schema.name() + "_", 0),
                    find_overload(schema, schema.name(), schema.returns().size()),
                    OverlapRefusal::of(schema.name())};
  TORCH_INTERNAL_ASSERT(!variants.out.empty(), functional, " has no out= form with a CPU kernel");
  return variants;
}

}  // namespace torch_vk
