// Cutting a sequence into segments at offsets.
#pragma once

#include <ATen/core/Tensor.h>

namespace torch_vk {

enum class Covers : uint8_t { kAnyPart, kTheStart, kTheEnd };

// Raises by the next read unless each row of `offsets` rises, stays within `length`, and covers what it must.
void check_offsets(const char* name, const at::Tensor& offsets, int64_t length, Covers covers);

// For each row of `offsets` and each of `length` positions, the number of the segment that holds it.
// Segment i starts at offset i. Positions that are not in the first `segments` get -1.
at::Tensor segment_of_each(const char* name, const at::Tensor& offsets, int64_t length, int64_t segments);

}  // namespace torch_vk
