#pragma once

#include <c10/core/Scalar.h>

namespace torch_vk {

// Some of the CPU's operators round a number to a half type first, and refuse one that overflows it.
inline c10::Scalar rounded_to(c10::ScalarType dtype, const c10::Scalar& number) {
  if (dtype == c10::kHalf) return number.toHalf();
  return dtype == c10::kBFloat16 ? number.toBFloat16() : number;
}

}  // namespace torch_vk
