// Strided nested, quantized and mkldnn tensors do not live on the device. Every way to one ends in a clear
// error.
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

namespace torch_vk {
namespace {

enum class OtherLayout : uint8_t { kNested, kQuantized, kMkldnn };

template <OtherLayout kLayout>
void refuse_layout(const c10::OperatorHandle& op, torch::jit::Stack* /*stack*/) {
  constexpr std::array kNames{"strided nested", "quantized", "mkldnn"};
  constexpr std::array kCures{"layout=torch.jagged", ".dequantize()", "dense ones"};
  constexpr auto kIndex = static_cast<size_t>(kLayout);
  TORCH_CHECK_NOT_IMPLEMENTED(false, op.schema().name(), ": ", kNames[kIndex],
                              " tensors are not supported on \"vk\". Use ", kCures[kIndex],
                              ", or keep them on the CPU.");
}

template <OtherLayout kLayout>
torch::CppFunction layout_refusal() {
  return torch::CppFunction::makeFromBoxedFunction<&refuse_layout<kLayout>>();
}

// Operators that take strided tensors and make another layout.
template <OtherLayout kLayout>
void refuse_makers(torch::Library& library, std::initializer_list<const char*> names) {
  for (const char* name : names) library.impl(name, layout_refusal<kLayout>());
}

// CPU tensors and a device are dispatched to the CPU.
void refuse_nesting_on_device(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                              torch::jit::Stack* stack) {
  for (const c10::IValue& argument : torch::jit::last(*stack, op.schema().arguments().size())) {
    if (argument.isDevice() && argument.toDevice().is_privateuseone())
      refuse_layout<OtherLayout::kNested>(op, stack);
  }
  op.redispatchBoxed(
      keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, c10::DispatchKey::BackendSelect), stack);
}

void read_nested_shape(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::NestedTensorCPU), stack);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, BackendSelect, m) {
  m.impl("_nested_tensor_from_tensor_list",
         torch::CppFunction::makeFromBoxedFunction<&refuse_nesting_on_device>());
}

// `to("vk")` still makes one. Autograd asks for its shape where an exception would end the process.
TORCH_LIBRARY_IMPL(aten, NestedTensorPrivateUse1, m) {
  for (const char* name : {"_nested_tensor_size", "_nested_tensor_strides", "_nested_tensor_storage_offsets"})
    m.impl(name, torch::CppFunction::makeFromBoxedFunction<&read_nested_shape>());
}

TORCH_LIBRARY_IMPL(_, NestedTensorPrivateUse1, m) { m.fallback(layout_refusal<OtherLayout::kNested>()); }
TORCH_LIBRARY_IMPL(_, QuantizedPrivateUse1, m) { m.fallback(layout_refusal<OtherLayout::kQuantized>()); }

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  refuse_makers<OtherLayout::kNested>(m, {"_nested_tensor_from_tensor_list", "_nested_tensor_from_mask",
                                          "_nested_from_padded", "_nested_view_from_buffer"});
  refuse_makers<OtherLayout::kMkldnn>(m, {"to_mkldnn"});
  refuse_makers<OtherLayout::kQuantized>(
      m, {"quantize_per_tensor", "quantize_per_tensor.tensor_qparams", "quantize_per_tensor.tensors",
          "quantize_per_tensor_dynamic", "quantize_per_channel", "_make_per_tensor_quantized_tensor",
          "_make_per_channel_quantized_tensor"});
}

}  // namespace torch_vk
