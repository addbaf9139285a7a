// Tables that depend only on shapes, such as roots of unity, stay on the device between calls.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/FunctionRef.h>

namespace torch_vk {

struct Tables {
  c10::SmallVector<at::Tensor, 3> tensors;
  c10::DimVector numbers = {};  // what the host must know of them
};

// `key` holds all that `make` depends on, and `kind` lives for ever. Recent ones are kept, up to a bound.
Tables cached_tables(std::string_view kind, c10::Device device, c10::IntArrayRef key,
                     c10::function_ref<Tables()> make);

void forget_tables();

}  // namespace torch_vk
