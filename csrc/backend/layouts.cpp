// Only strided tensors live on the device. Every way to another layout ends in one clear error.
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

namespace torch_vk {
namespace {

enum class OtherLayout : uint8_t { kSparse, kNested, kQuantized };

template <OtherLayout kLayout>
void refuse_layout(const c10::OperatorHandle& op, torch::jit::Stack* /*stack*/) {
  constexpr std::array kNames{"sparse", "nested", "quantized"};
  constexpr std::array kCures{".to_dense()", ".to_padded_tensor()", ".dequantize()"};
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

// These build their result without any call that the fallbacks would see.
void refuse_compressed_constructors(torch::Library& library) {
  for (const c10::OperatorName& name : c10::Dispatcher::singleton().getAllOpNames()) {
    if (name.name.find("sparse_") == std::string::npos) continue;
    for (const std::string kind : {"compressed", "csr", "csc", "bsr", "bsc"}) {
      if (name.name == "aten::sparse_" + kind + "_tensor" ||
          name.name == "aten::_sparse_" + kind + "_tensor_unsafe")
        library.impl(c10::toString(name).c_str(), layout_refusal<OtherLayout::kSparse>());
    }
  }
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, SparseCsrPrivateUse1, m) { refuse_compressed_constructors(m); }
TORCH_LIBRARY_IMPL(_, SparsePrivateUse1, m) { m.fallback(layout_refusal<OtherLayout::kSparse>()); }
TORCH_LIBRARY_IMPL(_, SparseCsrPrivateUse1, m) { m.fallback(layout_refusal<OtherLayout::kSparse>()); }
TORCH_LIBRARY_IMPL(_, NestedTensorPrivateUse1, m) { m.fallback(layout_refusal<OtherLayout::kNested>()); }
TORCH_LIBRARY_IMPL(_, QuantizedPrivateUse1, m) { m.fallback(layout_refusal<OtherLayout::kQuantized>()); }

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  refuse_compressed_constructors(m);
  refuse_makers<OtherLayout::kSparse>(m, {"_to_sparse", "_to_sparse.sparse_dim", "_to_sparse_csr",
                                          "_to_sparse_csc", "_to_sparse_bsr", "_to_sparse_bsc", "_spdiags"});
  refuse_makers<OtherLayout::kNested>(m, {"_nested_tensor_from_tensor_list", "_nested_tensor_from_mask",
                                          "_nested_from_padded", "_nested_view_from_buffer"});
  refuse_makers<OtherLayout::kQuantized>(
      m, {"quantize_per_tensor", "quantize_per_tensor.tensor_qparams", "quantize_per_tensor.tensors",
          "quantize_per_tensor_dynamic", "quantize_per_channel", "_make_per_tensor_quantized_tensor",
          "_make_per_channel_quantized_tensor"});
}

}  // namespace torch_vk
