#include "ops/fft/half_precision.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/native/Resize.h>
#include <torch/library.h>

namespace torch_vk::fft {
namespace {

bool is_half(const at::Tensor& tensor) { return c10::toRealValueType(tensor.scalar_type()) == c10::kHalf; }

// PyTorch's own functions refuse half precision on all devices but those that they name.
void with_wide_signal(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const auto composite = [&] { op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack); };
  const std::vector<c10::Argument>& arguments = op.schema().arguments();
  c10::IValue& first = torch::jit::peek(*stack, 0, arguments.size());
  const at::Tensor signal = first.toTensor();
  if (!is_half(signal) && signal.scalar_type() != c10::kBFloat16) return composite();
  first = widened(signal);
  if (!arguments.back().is_out()) {
    composite();
    stack->back() = narrowed(stack->back().toTensor(), signal);
    return;
  }
  const at::Tensor out = stack->back().toTensor();
  stack->back() = widened(out.new_empty({0}));
  composite();
  const at::Tensor result = std::exchange(stack->back(), out).toTensor();
  at::native::resize_output(out, result.sizes());
  out.copy_(result);
}

void register_functions(torch::Library& library) {
  for (const char* kind : {"fft", "ifft", "rfft", "irfft", "hfft", "ihfft"}) {
    for (const char* form : {"", ".out", "2", "2.out", "n", "n.out"}) {
      library.impl(c10::str("fft_", kind, form).c_str(),
                   torch::CppFunction::makeFromBoxedFunction<&with_wide_signal>());
    }
  }
}

}  // namespace

at::Tensor widened(const at::Tensor& signal) {
  if (signal.scalar_type() == c10::kComplexHalf) return signal.to(c10::kComplexFloat);
  return is_half(signal) || signal.scalar_type() == c10::kBFloat16 ? signal.to(c10::kFloat) : signal;
}

at::Tensor narrowed(const at::Tensor& result, const at::Tensor& signal) {
  return is_half(signal) ? result.to(result.is_complex() ? c10::kComplexHalf : c10::kHalf) : result;
}

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, m) { register_functions(m); }
TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) { register_functions(m); }

}  // namespace torch_vk::fft
