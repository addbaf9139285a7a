// What PyTorch asks of an accelerator beyond operators, memory and the guard.
#include <ATen/detail/PrivateUse1HooksInterface.h>

#include "backend/runtime/allocator.h"
#include "backend/runtime/devices.h"
#include "backend/runtime/generator.h"
#include "backend/runtime/pinned.h"

namespace torch_vk {
namespace {

class Hooks final : public at::PrivateUse1HooksInterface {
 public:
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return deviceCount() > 0; }
  bool hasPrimaryContext(c10::DeviceIndex index) const override { return vulkan::Device::is_started(index); }
  c10::DeviceIndex deviceCount() const override {
    return static_cast<c10::DeviceIndex>(vulkan::Device::count());
  }
  c10::DeviceIndex getCurrentDevice() const override { return current_index(); }

  void setCurrentDevice(c10::DeviceIndex index) const override {
    check_device_index(index);
    set_current_index(index);
  }

  c10::DeviceIndex exchangeDevice(c10::DeviceIndex index) const override {
    const c10::DeviceIndex before = current_index();
    if (index >= 0) setCurrentDevice(index);
    return before;
  }

  c10::DeviceIndex maybeExchangeDevice(c10::DeviceIndex index) const override {
    return exchangeDevice(index);
  }

  const at::Generator& getDefaultGenerator(c10::DeviceIndex index) const override {
    return default_generator(index);
  }
  at::Generator getNewGenerator(c10::DeviceIndex index) const override { return new_generator(index); }

  c10::Allocator* getPinnedMemoryAllocator() const override { return pinned_allocator(); }
  bool isPinnedPtr(const void* data) const override { return is_pinned(data); }

  void resizePrivateUse1Bytes(const c10::Storage& storage, size_t bytes) const override {
    resize_storage(storage, bytes);
  }
};

[[maybe_unused]] const bool registered = (at::RegisterPrivateUse1HooksInterface(new Hooks()), true);

}  // namespace
}  // namespace torch_vk
