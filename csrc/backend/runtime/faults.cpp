#include "backend/runtime/faults.h"

#include <c10/util/Exception.h>

#include "backend/runtime/author.h"
#include "vulkan/base/fault_messages.h"

namespace torch_vk {
namespace {

void raise_if_any(const vulkan::Device& device, const std::optional<vulkan::Fault>& fault) {
  if (!fault) return;
  const std::string message = vulkan::fault_message(fault->message);
  constexpr auto kLate = " (found on the device, so the call may be an earlier one)";
  switch (static_cast<vulkan::FaultKind>(fault->kind)) {
    case vulkan::FaultKind::kIndex:
      TORCH_CHECK_INDEX(false, message, ": index ", fault->value,
                        " is out of bounds for a dimension with size ", fault->bound, kLate);
    case vulkan::FaultKind::kZeroDivision:
      TORCH_CHECK(false, message, ": ZeroDivisionError", kLate);
    case vulkan::FaultKind::kLoopCut:
      TORCH_CHECK(false, "vk: ", device.capabilities().driver,
                  " ended a long loop early, so a result is wrong. Mesa 25.0 and later have no such limit.");
    case vulkan::FaultKind::kInterrupted:
      TORCH_CHECK(false, "vk: this tensor's data is incomplete, because Ctrl-C ended a long operator");
    default:
      TORCH_CHECK(false, message, kLate);
  }
}

}  // namespace

void raise_fault(vulkan::Device& device, const vulkan::Access& range) {
  raise_if_any(device, device.take_fault(current_author(), range));
}

void raise_unheard_fault(vulkan::Device& device) { raise_if_any(device, device.take_unheard_fault()); }

}  // namespace torch_vk
