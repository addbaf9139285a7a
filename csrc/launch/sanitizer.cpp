#include "launch/sanitizer.h"

#include <cstring>
#include <map>
#include <mutex>

#include "backend/runtime/devices.h"
#include "expr/logging.h"

namespace torch_vk {
namespace {

using vulkan::LogRecord;

constexpr uint64_t kLogHeaderBytes = 8;  // the count of records

std::recursive_mutex log_mutex;

void read_bytes(vulkan::Device& device, uint64_t from, void* to, uint64_t size) {
  if (size == 0) return;
  device.download(from, size, [&](std::byte* mapped, uint64_t offset, uint64_t length) {
    std::memcpy(static_cast<std::byte*>(to) + offset, mapped, length);
  });
}

}  // namespace

uint64_t access_log_address(c10::Device device) {
  static std::map<c10::DeviceIndex, uint64_t> logs;
  const std::scoped_lock lock(log_mutex);
  uint64_t& address = logs[device.index()];
  if (address == 0)
    address = vulkan_device(device).allocate(kLogHeaderBytes + kLogLength * sizeof(LogRecord));
  return address;
}

void launch_sanitized(c10::Device location, const vulkan::Dispatch& work, uint32_t threads) {
  vulkan::Device& device = vulkan_device(location);
  const std::scoped_lock lock(log_mutex);
  const uint64_t address = access_log_address(location);
  device.upload(address, kLogHeaderBytes,
                [](std::byte* mapped, uint64_t /*offset*/, uint64_t size) { std::memset(mapped, 0, size); });
  // The queue knows nothing of the log, so it would not order the launch between these.
  device.flush();
  device.launch(work);
  device.flush();
  uint32_t count = 0;
  read_bytes(device, address, &count, sizeof(count));
  std::vector<LogRecord> log(std::min(count, kLogLength));
  read_bytes(device, address + kLogHeaderBytes, log.data(), log.size() * sizeof(LogRecord));
  const auto hazard = vulkan::find_hazard(log, count <= kLogLength, threads, work.accesses);
  TORCH_CHECK(!hazard, "vk: the kernel ", vulkan::name_of(*work.pipeline), " has ", hazard.value_or(""));
}

}  // namespace torch_vk
