// What has been found out about a device, by key: in memory, and for later processes in the kernel cache.
#pragma once

#include <optional>

#include "launch/launch.h"

namespace torch_vk::tune {

struct TuningKey {
  const char* name;
  c10::SmallVector<int64_t, 16> traits;
};

// A hit builds no string.
std::optional<uint32_t> recall(const Launch& launch, const TuningKey& key);

void remember(const Launch& launch, const TuningKey& key, uint32_t finding);
void save(const Launch& launch, const TuningKey& key, uint32_t finding);

}  // namespace torch_vk::tune
