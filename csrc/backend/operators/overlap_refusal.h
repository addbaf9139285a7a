// Where the CPU's kernel, and not its meta function, refuses an output that overlaps an input.
#pragma once

#include <ATen/core/Tensor.h>

#include <bitset>

namespace torch_vk {

// Like the CPU, it sees only the overlaps of dense tensors.
struct OverlapRefusal {
  std::bitset<64> arguments;
  bool allows_same_elements = true;

  // By the name of the functional form, with its namespace and without an overload.
  static OverlapRefusal of(std::string_view name);

  void check(const at::Tensor& out, const at::Tensor& argument, size_t position) const;
};

// For the few operators that let an output overlap itself.
void warn_if_expanded(const char* name, const at::Tensor& out);

}  // namespace torch_vk
