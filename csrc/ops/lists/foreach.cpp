// Operators over lists of tensors.
#include <ATen/core/dispatch/Dispatcher.h>

#include "backend/runtime/allocator.h"
#include "engines/elementwise/multi_tensor.h"
#include "engines/elementwise/pointwise_batch.h"

namespace torch_vk::foreach_ops {
namespace {

namespace native = at::native;

// PyTorch's own version calls the elementwise operator on each tensor, which settles promotion and errors.
void in_one_batch(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  PointwiseBatch::gather([&] { op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack); });
}

bool is_elementwise(const c10::OperatorName& op) {
  constexpr std::string_view kPrefix = "aten::_foreach_";
  constexpr std::array<std::string_view, 9> kOthers{"norm", "powsum", "max",   "zero", "zero_",
                                                    "copy", "copy_",  "clone", "mm"};
  return op.name.starts_with(kPrefix) && !op.overload_name.ends_with("out") &&
         std::ranges::count(kOthers, op.name.substr(kPrefix.size())) == 0;
}

// Whether the engine takes the list as it is.
bool is_uniform(at::TensorList tensors) {
  return !tensors.empty() && std::ranges::all_of(tensors, [&](const at::Tensor& tensor) {
    return tensor.is_privateuseone() && tensor.device() == tensors[0].device() &&
           tensor.dtype() == tensors[0].dtype() && tensor.is_non_overlapping_and_dense();
  });
}

void bump_versions(at::TensorList tensors) {
  for (const at::Tensor& tensor : tensors) tensor.unsafeGetTensorImpl()->bump_version();
}

void zero(at::TensorList self) {
  if (!is_uniform(self)) return native::foreach_tensor_zero_slow_(self);
  bump_versions(self);
  MultiTensor many("_foreach_zero_", self);
  const List y = many.writes(self);
  many.run([&] { many.each([&] { y.store(0); }); });
}

void copy(at::TensorList self, at::TensorList sources, bool non_blocking) {
  const auto alike = [](const at::Tensor& a, const at::Tensor& b) {
    return a.sizes() == b.sizes() && a.device() == b.device() && (a.is_complex() || !b.is_complex());
  };
  if (!is_uniform(self) || !is_uniform(sources) || !std::ranges::equal(self, sources, alike) ||
      !are_independent(self, {sources})) {
    return native::foreach_tensor_copy_list_kernel_slow_(self, sources, non_blocking);
  }
  bump_versions(self);
  MultiTensor many("_foreach_copy_", self);
  const List x = many.reads(sources);
  const List y = many.writes(self);
  many.run([&] { many.each([&] { y.store(x.load()); }); });
}

bool can_reduce(at::TensorList tensors) {
  if (!is_uniform(tensors)) return false;
  const int64_t longest = MultiTensor("_foreach", tensors).longest_reduction();
  return std::ranges::all_of(tensors,
                             [&](const at::Tensor& it) { return it.numel() > 0 && it.numel() <= longest; });
}

using Step = Value (*)(Value);

std::vector<at::Tensor> reduce_each(const char* name, at::TensorList tensors, ScalarType dtype,
                                    const Fold& fold, Step before, Step after) {
  std::vector<at::Tensor> results;
  for (const at::Tensor& tensor : tensors) results.push_back(new_tensor({}, dtype, tensor.device()));
  MultiTensor many(name, tensors);
  const List x = many.reads(tensors);
  const List y = many.writes_single(results);
  many.specialize(dtype);
  many.specialize(before);
  many.specialize(after);
  many.reduce(
      fold, [&] { return Values{before(convert(x.load(), compute_type(dtype)))}; },
      [&](const Values& merged) { y.store(after(merged[0])); });
  return results;
}

Value as_it_is(Value x) { return x; }

std::vector<at::Tensor> norm(at::TensorList self, const c10::Scalar& order,
                             std::optional<ScalarType> wanted) {
  if (can_reduce(self) && self[0].is_floating_point() && !order.isComplex()) {
    const ScalarType own = self[0].scalar_type();
    const ScalarType dtype = wanted.value_or(own);
    const auto by = [&](const Fold& fold, Step before, Step after) {
      return reduce_each("_foreach_norm", self, dtype, fold, before, after);
    };
    if (c10::isFloatingType(dtype) && c10::elementSize(own) > 1 && c10::promoteTypes(own, dtype) == dtype) {
      if (order.toDouble() == 1) return by(Fold::sum(dtype), abs, as_it_is);
      if (order.toDouble() == 2) return by(Fold::sum(dtype), square, sqrt);
      if (order.toDouble() == kInfinity) return by(Fold(dtype, maximum), abs, as_it_is);
    }
  }
  return native::foreach_tensor_norm_slow(self, order, wanted);
}

std::vector<at::Tensor> max(at::TensorList self) {
  if (!can_reduce(self) || self[0].is_complex()) return native::foreach_tensor_max_slow(self);
  const ScalarType dtype = self[0].scalar_type();
  return reduce_each("_foreach_max", self, dtype, Fold(dtype, maximum), as_it_is, as_it_is);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  for (const c10::OperatorName& op : c10::Dispatcher::singleton().getAllOpNames()) {
    if (!is_elementwise(op)) continue;
    m.impl(c10::toString(op).c_str(), torch::CppFunction::makeFromBoxedFunction<&in_one_batch>());
  }
  m.impl("_foreach_zero_", zero);
  m.impl("_foreach_copy_", copy);
  m.impl("_foreach_norm.Scalar", norm);
  m.impl("_foreach_max", max);
}

}  // namespace torch_vk::foreach_ops
