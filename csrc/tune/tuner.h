// Chooses among a kernel's candidates by timing them on the device.
#pragma once

#include "tune/tuning_cache.h"

namespace torch_vk::tune {

// Places in a list of candidates, the default first.
using Candidates = c10::SmallVector<uint32_t, 12>;

// The winner for a class of shapes. On its first heavy use, `trial` is timed with each candidate; it must
// write only to spare tensors. `work` counts multiply-adds.
uint32_t choose(const Launch& launch, const TuningKey& shapes, const Candidates& candidates, double work,
                c10::function_ref<void(uint32_t)> trial);

// For each class timed since the last call: the kernel's name, and seconds for its candidates in order.
using Timings = std::vector<std::pair<std::string, std::vector<double>>>;
Timings take_timings();

// For tests that force a candidate: the most that any kernel had to choose from since the last call.
size_t take_candidate_count();

}  // namespace torch_vk::tune
