#include "backend/operators/overlap_refusal.h"

#include <ATen/ExpandUtils.h>
#include <ATen/MemoryOverlap.h>

namespace torch_vk {

OverlapRefusal OverlapRefusal::of(std::string_view name) {
  name.remove_prefix(std::string_view("aten::").size());
  const auto is_among = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::count(names, name) > 0;
  };
  if (is_among({"_addmm_activation", "_logcumsumexp", "addmm", "addmv", "baddbmm", "cumprod", "cumsum",
                "index_add", "index_copy", "index_reduce", "max", "min", "renorm", "scatter", "scatter_add",
                "scatter_reduce", "sort", "topk", "triangular_solve"})) {
    return {0b1};
  }
  if (is_among({"linalg_cross", "masked_select", "take"})) return {0b11, false};
  if (name == "pow") return {0b10};
  if (name == "index_select") return {0b101, false};
  return {};
}

void OverlapRefusal::check(const at::Tensor& out, const at::Tensor& argument, size_t position) const {
  if (!arguments[position] || !argument.is_alias_of(out)) return;
  if (!allows_same_elements) return at::assert_no_overlap(out, argument);
  // Once the CPU has broadcast it, it is not dense.
  const bool broadcasts =
      argument.numel() < out.numel() && at::is_expandable_to(argument.sizes(), out.sizes());
  if (!broadcasts) at::assert_no_partial_overlap(out, argument);
}

void warn_if_expanded(const char* name, const at::Tensor& out) {
  if (at::has_internal_overlap(out) != at::MemOverlap::Yes) return;
  TORCH_WARN(name, " on expanded tensors is deprecated, as their elements share memory. clone() it first.");
}

}  // namespace torch_vk
