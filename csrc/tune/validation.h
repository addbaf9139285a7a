// A fast path runs on a device only after it has agreed there with the reference kernel.
#pragma once

#include "tune/tuning_cache.h"

namespace torch_vk::tune {

enum class FastPath : uint8_t { kMatrixUnits, kPackedDot, kTiles, kThin, kAttentionTiles };

bool is_switched_off(const Launch& launch, FastPath path);

// Calls `agrees` once for each form of the path. If that fails, the whole path is switched off, with a
// warning.
bool is_trusted(const Launch& launch, FastPath path, const TuningKey& form, c10::function_ref<bool()> agrees);

// Whole numbers from -3 to 3 times `unit`, which do not disturb PyTorch's generators.
at::Tensor check_data(c10::IntArrayRef sizes, ScalarType dtype, c10::Device device, int64_t seed,
                      double unit = 1);

// The same numbers with rows that start at multiples of 16 bytes, or only of a word.
at::Tensor with_alignment(const at::Tensor& data, bool aligned);

}  // namespace torch_vk::tune
