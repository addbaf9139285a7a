// The compaction engine: runs a formula for the non-zero elements of a mask, knowing each one's rank.
#pragma once

#include "engines/elementwise/map.h"

namespace torch_vk {

// For each element in row-major order, how many non-zero ones there are up to and including it.
at::Tensor count_up_to_each(const char* name, const at::Tensor& mask);

// The last of those counts. Waits for the device.
int64_t total_count(const at::Tensor& counts);

class Compaction : public Map {
 public:
  // `counts` is count_up_to_each(mask).
  Compaction(const char* name, const at::Tensor& mask, const at::Tensor& counts)
      : Map(name, mask), chosen_(input(mask, c10::kBool)), count_(input(counts)) {}

  void run_chosen(Keyed<void(Value rank)> unkeyed) {
    const auto formula = specialize(unkeyed);
    run([&] { when(chosen_, [&] { formula(count_ - 1); }); });
  }

 private:
  Value chosen_;
  Value count_;
};

}  // namespace torch_vk
