#include "backend/runtime/process_copies.h"

#include <c10/util/Synchronized.h>

#include <atomic>
#include <optional>
#include <unordered_map>

namespace torch_vk {
namespace {

struct ProcessCopy {
  c10::weak_intrusive_ptr<c10::StorageImpl> storage;  // keeps its address from being used again
  bool promised;
};

struct ProcessCopies {
  std::unordered_map<const c10::StorageImpl*, ProcessCopy> by_address;
  size_t prune_at = 0;
};

auto* const process_copies = new c10::Synchronized<ProcessCopies>();
std::atomic<bool> any_process_copy = false;

}  // namespace

void watch_process_copy(const c10::Storage& storage, bool promised) {
  process_copies->withLock([&](ProcessCopies& all) {
    if (all.by_address.size() >= all.prune_at) {
      std::erase_if(all.by_address, [](const auto& entry) { return entry.second.storage.expired(); });
      all.prune_at = 2 * all.by_address.size();
    }
    all.by_address.insert_or_assign(storage.unsafeGetStorageImpl(),
                                    ProcessCopy{storage.getWeakStorageImpl(), promised});
  });
  any_process_copy = true;
}

void check_process_copy(const c10::Storage& storage) {
  if (!any_process_copy) return;
  const auto promised = process_copies->withLock([&](const ProcessCopies& all) -> std::optional<bool> {
    const auto found = all.by_address.find(storage.unsafeGetStorageImpl());
    return found == all.by_address.end() ? std::nullopt : std::optional(found->second.promised);
  });
  if (!promised) return;
  TORCH_CHECK(
      !*promised,
      "vk: cannot write to a tensor that was passed between processes after share_memory(). Processes "
      "cannot share device memory, so the other one holds a copy and would never see the change. Keep "
      "shared tensors on the CPU, or use DistributedDataParallel; clone() gives a private tensor.");
  TORCH_WARN_ONCE(
      "vk: a tensor that was passed between processes has been changed. Processes cannot share device "
      "memory, so the other one holds a copy and will not see the change. Keep shared tensors on the CPU, or "
      "use DistributedDataParallel; clone() gives a private tensor.");
}

}  // namespace torch_vk
