#include "backend/runtime/devices.h"

#include <c10/core/DeviceGuard.h>

#include "backend/runtime/faults.h"
#include "backend/runtime/graph.h"

namespace torch_vk {
namespace {

thread_local c10::DeviceIndex current = 0;

}  // namespace

c10::DeviceIndex current_index() { return current; }

void set_current_index(c10::DeviceIndex index) noexcept { current = index; }

void check_device_index(c10::DeviceIndex index) {
  if (index < 0 || index >= vulkan::Device::count()) vulkan::Device::get(index);  // which says what is wrong
}

vulkan::Device& vulkan_device(c10::DeviceIndex index) {
  if (index < 0) index = current;
  const bool starting = !vulkan::Device::is_started(index);
  vulkan::Device& device = vulkan::Device::get(index);
  if (starting && device.capabilities().type == vulkan::DeviceType::kSoftware) {
    TORCH_WARN_ONCE("vk: no GPU with a Vulkan driver was found, so the software renderer ",
                    device.capabilities().name, " is used. It is far slower than the CPU device.");
  }
  return device;
}

void synchronize(c10::DeviceIndex index) {
  Graph::refuse("waits for the device");
  vulkan::Device& device = vulkan_device(index);
  device.wait(device.flush());
  raise_fault(device);
}

uint64_t device_address(const at::TensorBase& tensor, uint64_t bytes, bool for_writing) {
  const uint64_t needed = tensor.storage_offset() * tensor.itemsize() + bytes;
  TORCH_CHECK(needed <= tensor.storage().nbytes(), "vk: a tensor needs ", needed,
              " bytes but its storage has ", tensor.storage().nbytes());
  // A lazy clone gets its own memory now: on the current device, if PyTorch made the storage.
  c10::OptionalDeviceGuard guard;
  if (for_writing && tensor.device().index() != current) guard.reset_device(tensor.device());
  const void* data = for_writing ? tensor.mutable_data_ptr() : tensor.const_data_ptr();
  TORCH_CHECK(data != nullptr, "vk: a tensor has no data");
  return reinterpret_cast<uint64_t>(data) ^ address_tag(tensor.device().index());
}

}  // namespace torch_vk
