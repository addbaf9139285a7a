#include "engines/ordering/compaction.h"

#include "backend/runtime/allocator.h"
#include "engines/rowwise/scan.h"

namespace torch_vk {

at::Tensor count_up_to_each(const char* name, const at::Tensor& mask) {
  const at::Tensor counts =
      new_tensor(mask.numel(), mask.numel() > INT32_MAX ? c10::kLong : c10::kInt, mask.device());
  Scan scan(name, counts, 0);
  const Value chosen = scan.input(mask.reshape(-1), c10::kBool);
  const Output out = scan.output(counts);
  scan.run(
      Fold::sum(counts.scalar_type()), [&] { return Values{chosen}; },
      [&](const Values& sum) { out.store(sum[0]); });
  return counts.view(mask.sizes());
}

int64_t total_count(const at::Tensor& counts) {
  return counts.numel() == 0 ? 0 : counts.view(-1)[-1].item<int64_t>();
}

}  // namespace torch_vk
