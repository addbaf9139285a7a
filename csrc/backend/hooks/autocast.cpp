// torch.autocast("vk") casts the same operators as on CUDA.
#include <ATen/autocast_mode.h>
#include <torch/library.h>

namespace torch_vk {
namespace {

at::Tensor refuse_binary_cross_entropy(const at::Tensor& /*input*/, const at::Tensor& /*target*/,
                                       const std::optional<at::Tensor>& /*weight*/, int64_t /*reduction*/) {
  TORCH_CHECK(false,
              "binary_cross_entropy: unsafe to autocast, as its gradient can overflow float16. Use "
              "binary_cross_entropy_with_logits or BCEWithLogitsLoss, and drop the sigmoid before it.");
}

}  // namespace

TORCH_LIBRARY_IMPL(_, AutocastPrivateUse1, m) { m.fallback(torch::CppFunction::makeFallthrough()); }

TORCH_LIBRARY_IMPL(aten, AutocastPrivateUse1, m) {
  using namespace at;  // NOLINT(google-build-using-namespace): PyTorch's lists name types unqualified
#define VK_LOWER(...) KERNEL_PRIVATEUSEONE(__VA_ARGS__, lower_precision_fp)
#define VK_FLOAT(...) KERNEL_PRIVATEUSEONE(__VA_ARGS__, fp32)
#define VK_FLOAT_RESULT(...) KERNEL_PRIVATEUSEONE(__VA_ARGS__, fp32_set_opt_dtype)
#define VK_WIDEST(...) KERNEL_PRIVATEUSEONE(__VA_ARGS__, promote)
  AT_FORALL_LOWER_PRECISION_FP(VK_LOWER)
  AT_FORALL_FP32(VK_FLOAT)
  AT_FORALL_FP32_SET_OPT_DTYPE(VK_FLOAT_RESULT)
  AT_FORALL_DIFFERENT_REDISPATCH_SIGNATURE(KERNEL_DIFFERENT_REDISPATCH_SIGNATURE_PRIVATEUSEONE)
  AT_FORALL_PROMOTE(VK_WIDEST)
  m.impl("binary_cross_entropy", refuse_binary_cross_entropy);
}

}  // namespace torch_vk
