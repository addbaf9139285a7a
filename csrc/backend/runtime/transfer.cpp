#include "backend/runtime/transfer.h"

#include <ATen/ops/from_blob.h>

#include "backend/runtime/address_lock.h"
#include "backend/runtime/author.h"
#include "backend/runtime/devices.h"
#include "backend/runtime/faults.h"
#include "backend/runtime/graph.h"
#include "backend/runtime/pinned.h"
#include "backend/runtime/streams.h"
#include "backend/runtime/sync_debug.h"

namespace torch_vk {
namespace {

// From this size on, PyTorch's parallel copy beats memcpy.
constexpr uint64_t kLeastParallelBytes = 1 << 20;

std::atomic<uint64_t> transferred = 0;

bool suits_memcpy(const at::Tensor& host, const at::Tensor& device, uint64_t size) {
  return size < kLeastParallelBytes && host.dtype() == device.dtype() && !host.is_conj() && !host.is_neg();
}

// The mapped bytes as a tensor of the device's dtype, and the part of the host's tensor that they stand for.
std::pair<at::Tensor, at::Tensor> chunk_pair(std::byte* mapped, uint64_t offset, uint64_t size,
                                             const at::Tensor& host, const at::Tensor& device) {
  const auto count = static_cast<int64_t>(size / device.itemsize());
  return {at::from_blob(mapped, {count}, device.scalar_type()),
          host.narrow(0, static_cast<int64_t>(offset / device.itemsize()), count)};
}

void read(const at::Tensor& from, const vulkan::ChunkCopy& consume) {
  vulkan::Device& device = vulkan_device(from.device());
  Graph::refuse("reads from the device");
  announce_wait();
  transferred += from.nbytes();
  const AddressesInUse addresses;
  const uint64_t address = device_address(from, from.nbytes(), false);
  device.download(address, from.nbytes(), [&](std::byte* mapped, uint64_t offset, uint64_t size) {
    raise_fault(device, {address, address + from.nbytes(), false});  // before the destination is touched
    consume(mapped, offset, size);
  });
}

std::optional<vulkan::Mark> copy_directly(const at::Tensor& to, const at::Tensor& from) {
  using enum vulkan::Device::Direction;
  const bool up = from.is_cpu();
  const at::Tensor& held = up ? to : from;
  const auto* const host = static_cast<const std::byte*>(up ? from.const_data_ptr() : to.mutable_data_ptr());
  const AddressesInUse addresses;
  const auto mark = vulkan_device(held.device())
                        .copy_pinned(device_address(held, to.nbytes(), up), host, to.nbytes(),
                                     up ? kUp : kDown, current_author());
  if (mark) transferred += to.nbytes();
  return mark;
}

// It takes two waits, since a fault must be raised before the destination is touched.
bool download_directly(const at::Tensor& to, const at::Tensor& from) {
  if (to.nbytes() < kLeastParallelBytes || to.dtype() != from.dtype() || to.is_conj() || to.is_neg() ||
      !is_pinned(to.const_data_ptr()))
    return false;
  vulkan::Device& device = vulkan_device(from.device());
  Graph::refuse("reads from the device");
  announce_wait();
  device.wait({device.latest().batch, 0});
  const uint64_t address = device_address(from, from.nbytes(), false);
  raise_fault(device, {address, address + from.nbytes(), false});
  const std::optional<vulkan::Mark> mark = copy_directly(to, from);
  if (mark) device.wait(*mark, vulkan::Interruptible::kNo);
  return mark.has_value();
}

}  // namespace

bool start_transfer(const at::Tensor& to, const at::Tensor& from) {
  const std::optional<vulkan::Mark> mark = copy_directly(to, from);
  if (mark) add_to_stream(current_stream((to.is_cpu() ? from : to).device().index()), *mark);
  return mark.has_value();
}

void upload(const at::Tensor& to, const at::Tensor& from) {
  Graph::refuse("uploads a table");
  transferred += to.nbytes();
  const auto produce = [&](std::byte* mapped, uint64_t offset, uint64_t size) {
    if (suits_memcpy(from, to, size)) {
      std::memcpy(mapped, static_cast<const std::byte*>(from.const_data_ptr()) + offset, size);
    } else {
      const auto [staged, source] = chunk_pair(mapped, offset, size, from, to);
      staged.copy_(source);
    }
  };
  const AddressesInUse addresses;
  vulkan_device(to.device()).upload(device_address(to, to.nbytes(), true), to.nbytes(), produce);
}

void download(const at::Tensor& to, const at::Tensor& from) {
  if (download_directly(to, from)) return;
  read(from, [&](std::byte* mapped, uint64_t offset, uint64_t size) {
    if (suits_memcpy(to, from, size)) {
      std::memcpy(static_cast<std::byte*>(to.mutable_data_ptr()) + offset, mapped, size);
    } else {
      const auto [staged, target] = chunk_pair(mapped, offset, size, to, from);
      target.copy_(staged);
    }
  });
}

void download_element(void* to, const at::Tensor& from) {
  read(from, [&](std::byte* mapped, uint64_t /*offset*/, uint64_t size) { std::memcpy(to, mapped, size); });
}

uint64_t transferred_bytes() { return transferred; }

}  // namespace torch_vk
