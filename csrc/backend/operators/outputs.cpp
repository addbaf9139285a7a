#include "backend/operators/outputs.h"

#include <ATen/ExpandUtils.h>
#include <ATen/native/Resize.h>

#include "backend/operators/overlap.h"
#include "backend/runtime/allocator.h"

namespace torch_vk {

bool prepare_out(const at::Tensor& out, c10::IntArrayRef sizes, const c10::TensorOptions& options) {
  TORCH_CHECK(out.dtype() == options.dtype(), "Expected out tensor to have dtype ", options.dtype(),
              ", but got ", out.dtype(), " instead");
  TORCH_CHECK(out.device() == options.device(), "Expected out tensor to have device ", options.device(),
              ", but got ", out.device(), " instead");
  return at::native::resize_output(out, sizes);
}

void Outputs::prepare(size_t index, c10::IntArrayRef sizes, c10::IntArrayRef strides,
                      const c10::TensorOptions& options, bool exact) {
  at::Tensor& tensor = tensors_.at(index);
  const c10::ScalarType dtype = options.dtype().toScalarType();
  TORCH_CHECK(options.device().is_privateuseone(),
              "Expected all tensors to be on the same device, but found vk and ", options.device());
  if (mode_ == Mode::kFunctional) {
    tensor = strides.empty() ? new_tensor(sizes, dtype, options.device(), options.memory_format_opt())
                             : new_tensor(sizes, strides, dtype, options.device());
    return;
  }
  if (mode_ == Mode::kInPlace) {
    TORCH_CHECK(tensor.sizes() == sizes && tensor.dtype() == dtype && tensor.device() == options.device(),
                "Bad in-place call: a result of shape ", sizes, " and dtype ", dtype, " on ",
                options.device(), " does not fit a tensor of shape ", tensor.sizes(), " and dtype ",
                tensor.scalar_type(), " on ", tensor.device());
  } else if (prepare_out(tensor, sizes, options)) {
    if (!strides.empty()) {
      tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides);
    } else if (const auto format = options.memory_format_opt()) {
      tensor.unsafeGetTensorImpl()->empty_tensor_restride(*format);
    }
  }
  if (would_overwrite_input(tensor) || (exact && tensor.strides() != strides)) {
    stand_ins_.at(index) =
        new_tensor(sizes, exact ? strides.vec() : at::infer_dense_strides(sizes, tensor.strides()), dtype,
                   options.device());
  }
}

bool Outputs::would_overwrite_input(const at::Tensor& out) const {
  bool found = false;
  for (const auto& [input, position] : inputs_) {
    if (!overlaps(out, *input)) continue;
    refusal_.check(out, *input, position);
    found |= position > 0 || !works_in_place_ || !same_elements(out, *input);
  }
  return found;
}

at::Tensor Outputs::finish(size_t index) {
  if (stand_ins_[index].defined()) tensors_[index].copy_(stand_ins_[index]);
  return std::move(tensors_[index]);
}

}  // namespace torch_vk
