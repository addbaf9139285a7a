// Creating, viewing and resizing tensors: operators that run no kernel.
#include <ATen/EmptyTensor.h>
#include <ATen/native/Resize.h>
#include <ATen/native/ResizeCommon.h>
#include <ATen/native/TensorFactories.h>

#include "backend/operators/registration.h"
#include "backend/runtime/allocator.h"
#include "backend/runtime/devices.h"

namespace torch_vk::storage_ops {
namespace {

bool fills_uninitialized() {
  return at::globalContext().deterministicAlgorithms() &&
         at::globalContext().deterministicFillUninitializedMemory();
}

at::Tensor as_empty(at::Tensor tensor, std::optional<bool> pin_memory) {
  TORCH_CHECK(!pin_memory.value_or(false), "Only dense CPU tensors can be pinned");
  if (fills_uninitialized()) at::native::fill_empty_deterministic_(tensor);
  return tensor;
}

at::Tensor empty(c10::IntArrayRef sizes, std::optional<c10::ScalarType> dtype,
                 std::optional<c10::Layout> /*layout*/, std::optional<c10::Device> device,
                 std::optional<bool> pin_memory, std::optional<c10::MemoryFormat> format) {
  return as_empty(new_tensor(sizes, c10::dtype_or_default(dtype), device.value_or(kVk), format), pin_memory);
}

at::Tensor empty_strided(c10::IntArrayRef sizes, c10::IntArrayRef strides,
                         std::optional<c10::ScalarType> dtype, std::optional<c10::Layout> /*layout*/,
                         std::optional<c10::Device> device, std::optional<bool> pin_memory) {
  return as_empty(new_tensor(sizes, strides, c10::dtype_or_default(dtype), device.value_or(kVk)), pin_memory);
}

// Grows the storage first, so that a failure leaves the tensor as it was.
void set_geometry(const at::Tensor& self, c10::IntArrayRef sizes, c10::IntArrayRef strides, int64_t offset) {
  at::detail::check_size_nonnegative(sizes);
  const bool contiguous = strides.data() == nullptr;
  const size_t bytes = contiguous ? at::detail::computeStorageNbytesContiguous(sizes, self.itemsize(), offset)
                                  : at::detail::computeStorageNbytes(sizes, strides, self.itemsize(), offset);
  if (std::ranges::count(sizes, 0) == 0 && bytes > self.storage().nbytes())
    resize_storage(self.storage(), bytes);
  self.unsafeGetTensorImpl()->set_storage_offset(offset);
  if (contiguous) {
    self.unsafeGetTensorImpl()->set_sizes_contiguous(sizes);
  } else {
    self.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides);
  }
}

const at::Tensor& resize(const at::Tensor& self, c10::IntArrayRef sizes,
                         std::optional<c10::MemoryFormat> format) {
  TORCH_CHECK(format != c10::MemoryFormat::Preserve, "Unsupported memory format ", *format);
  const auto old_bytes = static_cast<int64_t>(self.storage().nbytes());
  if (self.sizes() != sizes) set_geometry(self, sizes, {}, self.storage_offset());
  if (format) self.unsafeGetTensorImpl()->empty_tensor_restride(*format);
  if (fills_uninitialized()) at::native::fill_resize_deterministic_(self, old_bytes);
  return self;
}

at::Tensor& set_storage(at::Tensor& self, c10::Storage storage, int64_t offset, c10::IntArrayRef sizes,
                        c10::IntArrayRef strides) {
  at::native::checkSetStorage(self, std::move(storage), offset, sizes, strides);
  set_geometry(self, sizes, strides, offset);
  return self;
}

at::Tensor& set_empty(at::Tensor& self) {
  return set_storage(self, new_tensor(0, c10::kByte, self.device()).storage(), 0, 0, {});
}

at::Tensor zero_tensor(c10::IntArrayRef sizes, std::optional<c10::ScalarType> dtype,
                       std::optional<c10::Layout> layout, std::optional<c10::Device> device,
                       std::optional<bool> pin_memory) {
  const c10::Device placed = device && device->has_index() ? *device : c10::Device(kVk, current_index());
  return at::native::_efficientzerotensor(sizes, dtype, layout, placed, pin_memory);
}

// Without this, Module.to() replaces parameters, which unties weights and orphans optimizers.
bool has_compatible_shallow_copy_type(const at::Tensor& self, const at::Tensor& other) {
  const auto is_plain = [](const at::Tensor& it) {
    return it.layout() == c10::kStrided && !it.is_nested() && !it.is_quantized() && !it.is_meta() &&
           !it.key_set().has(c10::DispatchKey::Python);
  };
  return (is_plain(self) && is_plain(other)) || at::native::_has_compatible_shallow_copy_type(self, other);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("empty.memory_format", empty);
  m.impl("empty_strided", empty_strided);
  m.impl("_efficientzerotensor", zero_tensor);
  m.impl("resize_", resize);
  m.impl("set_", set_empty);
  m.impl("set_.source_Storage_storage_offset", set_storage);
  m.impl("as_strided", at::native::as_strided_tensorimpl);
  m.impl("view", at::native::view);
  m.impl("_reshape_alias", at::native::_reshape_alias);
  m.impl("record_stream", [](at::Tensor& /*self*/, c10::Stream /*stream*/) {});  // there is one queue
  m.impl("_has_compatible_shallow_copy_type", has_compatible_shallow_copy_type);
  shared_kernels(m, {"unfold", "view_as_real", "view_as_complex", "set_.source_Storage", "set_.source_Tensor",
                     "is_set_to"});
}

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, m) {
  m.impl("_has_compatible_shallow_copy_type", has_compatible_shallow_copy_type);
}

}  // namespace torch_vk::storage_ops
