// The forms of attention that PyTorch reaches through Python, and the rules that tracing shares with eager
// mode.
#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/utils/pybind.h>

#include "compile/function.h"
#include "ops/attention/attention_call.h"
#include "ops/attention/sparse_attention.h"
#include "python/parts.h"

namespace torch_vk::attention {
namespace {

using at::Tensor;
using Optional = std::optional<Tensor>;
using Three = std::array<Tensor, 3>;
// The counts and indices of the partial blocks and of the whole ones; the sizes of a row's and a listed
// block.
using Lists = std::tuple<Tensor, Tensor, Optional, Optional, int64_t, int64_t>;
using Stream = std::pair<int64_t, int64_t>;

// None for a call that PyTorch's math path takes.
Optional attend_whole(const Tensor& query, const Tensor& key, const Tensor& value, const Optional& mask,
                      double dropout, bool causal, bool grouped, const pybind11::function& attend) {
  const Call call{query, key, value, mask, dropout, causal, grouped};
  if (!call.fuses()) return std::nullopt;
  return call.in_four_dims(
      [&](const Call& it) { return attend(it.query, it.key, it.value, it.mask).cast<Tensor>(); });
}

BlockMask mask_from(const Lists& lists) {
  const auto& [counts, indices, whole_counts, whole_indices, own_block, listed_block] = lists;
  TORCH_CHECK(own_block > 0 && listed_block > 0, "flex_attention: the blocks of a mask cannot be empty");
  return {{counts, indices},
          {whole_counts.value_or(Tensor()), whole_indices.value_or(Tensor())},
          own_block,
          listed_block};
}

Problem flex_problem(const Three& vectors, double scale, const Lists& lists, const compile::Function& rule,
                     const std::vector<Tensor>& captured) {
  return {.query = vectors[0],
          .key = vectors[1],
          .value = vectors[2],
          .given_scale = scale,
          .blocks = mask_from(lists),
          .rule = rule.with(captured)};
}

// `window` is how far a query sees before and after its own position.
Problem packed_problem(const Three& vectors, std::optional<double> scale,
                       const std::array<Optional, 3>& starts, std::array<int64_t, 2> longest,
                       std::array<int64_t, 2> window, bool aligns_ends, double dropout, Stream stream) {
  const Sequences it{starts[0].value(), starts[1].value(), starts[2].value_or(Tensor()),
                     longest[0],        longest[1],        window[0],
                     window[1],         aligns_ends};
  const int64_t count = it.query_starts.numel() - 1;
  for (const auto& [tensor, length] :
       {std::pair(it.query_starts, count + 1), {it.key_starts, count + 1}, {it.key_counts, count}}) {
    TORCH_CHECK(!tensor.defined() || (count > 0 && tensor.sizes().equals(length) &&
                                      (tensor.dtype() == c10::kInt || tensor.dtype() == c10::kLong)),
                "attention: expected a vector of ", length, " int32 or int64 for ", count,
                " sequences, but got ", tensor.scalar_type(), " of shape ", tensor.sizes());
  }
  TORCH_CHECK(std::min(it.before, it.after) >= Sequences::kUnbounded,
              "attention: a window's sides must be -1 or more");
  return {.query = vectors[0],
          .key = vectors[1],
          .value = vectors[2],
          .given_scale = scale,
          .dropout = dropout,
          .stream = {static_cast<uint64_t>(stream.first), static_cast<uint64_t>(stream.second)},
          .sequences = it};
}

Stream draw_stream(c10::Device device) {
  const RandomStream stream = next_stream(std::nullopt, device);
  return {static_cast<int64_t>(stream.seed), static_cast<int64_t>(stream.offset)};
}

// `saved` are the result's gradient, the result and the logsumexp.
void fill_gradients(const Problem& problem, const Three& saved, const std::array<Optional, 3>& grads,
                    const Optional& of_logsumexp, const std::optional<Lists>& by_keys,
                    const std::vector<Optional>& learned) {
  sparse_backward(
      problem, {saved[0], saved[1], saved[2]},
      {of_logsumexp.value_or(Tensor()), by_keys ? std::optional(mask_from(*by_keys)) : std::nullopt,
       grads[0].value_or(Tensor()), grads[1].value_or(Tensor()), grads[2].value_or(Tensor()), learned});
}

}  // namespace
}  // namespace torch_vk::attention

namespace torch_vk {

void bind_attention(pybind11::module_& module) {
  using torch::wrap_pybind_function;
  using torch::wrap_pybind_function_no_gil;
  module.def("attend_whole", wrap_pybind_function(attention::attend_whole));
  module.def("new_attention_result", wrap_pybind_function(attention::new_result));
  module.def("draw_stream", wrap_pybind_function(attention::draw_stream));
  pybind11::class_<attention::Problem>(module, "SparseAttention")
      .def_static("flex", wrap_pybind_function(attention::flex_problem), pybind11::keep_alive<0, 4>())
      .def_static("packed", wrap_pybind_function(attention::packed_problem))
      .def("forward", wrap_pybind_function_no_gil(attention::sparse_forward))
      .def("backward", wrap_pybind_function_no_gil(attention::fill_gradients));
}

}  // namespace torch_vk
