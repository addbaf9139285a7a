#include "backend/runtime/sharing.h"

#include "backend/runtime/address_lock.h"
#include "backend/runtime/author.h"
#include "backend/runtime/devices.h"
#include "backend/runtime/faults.h"
#include "backend/runtime/graph.h"
#include "vulkan/base/platform.h"

namespace torch_vk {
namespace {

// With such a context, PyTorch makes no lazy clone, after which a write would go to a private copy.
struct SharedBlock {
  vulkan::Device& device;
  uint64_t address;
};

void free_shared(void* context) {
  const std::unique_ptr<SharedBlock> block(static_cast<SharedBlock*>(context));
  if (!vulkan::in_forked_child()) block->device.free(block->address);
}

c10::DataPtr allocate_shared(c10::Device location, size_t bytes, const vulkan::SharedHandle* imported) try {
  vulkan::Device& device = vulkan_device(location);
  const uint64_t address = device.allocate_shared(bytes, imported);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the host never follows it
  auto* const data = reinterpret_cast<void*>(address ^ address_tag(location.index()));
  return {data, new SharedBlock{device, address}, free_shared, location};
} catch (const vulkan::OutOfMemory& error) {
  TORCH_CHECK_WITH(OutOfMemoryError, false, error.what());
}

uint64_t address_of(const c10::DataPtr& data) {
  return reinterpret_cast<uint64_t>(data.get()) ^ address_tag(data.device().index());
}

}  // namespace

bool is_shared(const c10::Storage& storage) { return storage.data_ptr().get_deleter() == free_shared; }

bool share(const c10::Storage& storage) {
  vulkan::Device& device = vulkan_device(storage.device());
  if (is_shared(storage)) return true;
  if (!device.capabilities().features.external_memory || storage.nbytes() == 0) return false;
  Graph::refuse("moves a tensor to shared memory");
  c10::DataPtr fresh = allocate_shared(storage.device(), storage.nbytes(), nullptr);
  const MovingStorage moving;
  if (is_shared(storage)) return true;  // by another thread, meanwhile
  const uint64_t old = address_of(storage.data_ptr());
  device.copy(address_of(fresh), old, storage.nbytes(), current_author());
  Graph::note_move(storage.device().index(), {old, old + storage.nbytes(), true});
  storage.set_data_ptr(std::move(fresh));
  storage.unsafeGetStorageImpl()->set_resizable(false);
  return true;
}

vulkan::SharedHandle export_storage(const c10::Storage& shared) {
  vulkan::Device& device = vulkan_device(shared.device());
  const uint64_t address = address_of(shared.data_ptr());
  raise_fault(device, {address, address + shared.nbytes(), false});  // the other process would not know
  return device.export_shared(address);
}

c10::Storage import_storage(c10::DeviceIndex index, const vulkan::SharedHandle& handle, size_t bytes) {
  return {c10::Storage::use_byte_size_t(), bytes, allocate_shared({kVk, index}, bytes, &handle),
          c10::GetAllocator(kVk), /*resizable=*/false};
}

void forbid_writes(const c10::Storage& storage) {
  if (storage.nbytes() == 0) return;
  // A lazy clone gets its own memory first.
  vulkan_device(storage.device()).forbid_writes(address_of(storage.mutable_data_ptr()), storage.nbytes());
  storage.unsafeGetStorageImpl()->set_resizable(false);
}

}  // namespace torch_vk
