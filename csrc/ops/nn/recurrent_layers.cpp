// Whole LSTM and GRU layers. The inputs' share of the gates and each weight's gradient take one product for
// all steps, which leaves a step one product and one cell in each direction.
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/autocast_mode.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include "ops/nn/recurrent.h"

namespace torch_vk::recurrent_layers_ops {
namespace {

using at::Tensor;
using Tensors = std::vector<Tensor>;
using torch::autograd::AutogradContext;

bool is_plain(const Tensor& tensor) {
  return !tensor.defined() || !(at::isTensorSubclassLike(tensor) || recurrent_ops::prevents_fusing(tensor));
}

// One direction of one layer. A GRU has no memory, and the bias may be absent too.
struct Run {
  Tensor input_gates, state, memory, weight, bias;

  Tensors tensors() const { return {input_gates, state, memory, weight, bias}; }
};

struct Steps {
  // Only the last step's workspace and memory are held, unless they are for the backward pass.
  explicit Steps(const Run& run, bool for_backward = false) {
    Tensor state = run.state;
    Tensor memory = run.memory;
    for (const Tensor& from_input : run.input_gates.unbind(0)) {
      const Tensor from_state = at::linear(state, run.weight, run.bias);
      if (!for_backward) {
        workspaces.clear();
        memories.clear();
      }
      Tensor& workspace = workspaces.emplace_back();
      if (memory.defined()) {
        std::tie(state, memory, workspace) = at::_thnn_fused_lstm_cell(from_input, from_state, memory);
        memories.push_back(memory);
      } else {
        std::tie(state, workspace) = at::_thnn_fused_gru_cell(from_input, from_state, state);
      }
      states.push_back(state);
    }
  }

  // All states, and the last memory if there is one.
  Tensors results() const {
    return memories.empty() ? Tensors{at::stack(states)} : Tensors{at::stack(states), memories.back()};
  }

  Tensors states, memories, workspaces;
};

// For gradients that are themselves differentiated, or batched.
Tensors gradients_by_autograd(const Run& given, const Tensors& grads) {
  const bool keeps_graph = at::GradMode::is_enabled();
  const at::AutoGradMode recording(true);
  // Through views, so that an argument does not get what reaches it by way of another.
  Tensors views = given.tensors();
  Tensors wanted;
  for (Tensor& tensor : views) {
    if (!tensor.defined() || !tensor.requires_grad()) continue;
    tensor = tensor.view_as(tensor);
    wanted.push_back(tensor);
  }
  const Tensors results = Steps({views[0], views[1], views[2], views[3], views[4]}).results();
  const Tensors found = torch::autograd::grad(results, wanted, grads, keeps_graph, keeps_graph);
  auto next = found.begin();
  for (Tensor& tensor : views) tensor = tensor.defined() && tensor.requires_grad() ? *next++ : Tensor();
  return views;
}

// `kept` holds each step's workspace, and then each one's memory.
Tensors gradients_step_by_step(const Run& run, const Tensor& earlier_states, at::TensorList kept,
                               const Tensors& grads) {
  const int64_t steps = earlier_states.size(0);
  Tensors to_input(steps);
  Tensors to_hidden(steps);
  Tensor to_state;
  Tensor to_memory;
  if (run.memory.defined()) {
    to_state = grads[0][-1];
    to_memory = grads[1];
    for (int64_t t = steps; t-- > 0;) {
      std::tie(to_input[t], to_memory, std::ignore) = at::_thnn_fused_lstm_cell_backward_impl(
          to_state, to_memory, t > 0 ? kept[steps + t - 1] : run.memory, kept[steps + t], kept[t], false);
      to_state = t > 0 ? at::addmm(grads[0][t - 1], to_input[t], run.weight) : to_input[t].mm(run.weight);
    }
  } else {
    for (int64_t t = steps; t-- > 0;) {
      std::tie(to_input[t], to_hidden[t], to_state) =
          recurrent_ops::gru_gradients(grads[0][t], to_state, kept[t]);
      to_state = at::addmm(to_state, to_hidden[t], run.weight);
    }
  }
  const Tensor of_input_gates = at::stack(to_input);
  const Tensor of_hidden_gates = (run.memory.defined() ? of_input_gates : at::stack(to_hidden)).flatten(0, 1);
  return {of_input_gates, to_state, to_memory,
          run.weight.requires_grad() ? of_hidden_gates.t().mm(earlier_states.flatten(0, 1)) : Tensor(),
          run.bias.defined() && run.bias.requires_grad() ? of_hidden_gates.sum(0) : Tensor()};
}

struct RecurrentLayer : torch::autograd::Function<RecurrentLayer> {
  static Tensors forward(AutogradContext* context, const Tensor& input_gates, const Tensor& state,
                         const std::optional<Tensor>& memory, const Tensor& weight,
                         const std::optional<Tensor>& bias) {
    const Run run{input_gates, state, memory.value_or(Tensor()), weight, bias.value_or(Tensor())};
    const Steps steps(run, /*for_backward=*/true);
    Tensors saved = run.tensors();
    // The program may overwrite the results, so the states are kept apart from them.
    Tensors earlier_states{state};
    earlier_states.insert(earlier_states.end(), steps.states.begin(), steps.states.end() - 1);
    saved.push_back(at::stack(earlier_states));
    saved.insert(saved.end(), steps.workspaces.begin(), steps.workspaces.end());
    saved.insert(saved.end(), steps.memories.begin(), steps.memories.end());
    context->save_for_backward(saved);
    return steps.results();
  }

  static Tensors backward(AutogradContext* context, const Tensors& grads) {
    const Tensors saved = context->get_saved_variables();
    const Run run{saved[0], saved[1], saved[2], saved[3], saved[4]};
    if (at::GradMode::is_enabled() || !std::ranges::all_of(grads, is_plain))
      return gradients_by_autograd(run, grads);
    return gradients_step_by_step(run, saved[5], at::TensorList(saved).slice(6), grads);
  }
};

struct Network {
  at::TensorList parameters;
  bool biased;
  int64_t layers;
  double dropout;
  bool training;
  int64_t directions;
  bool batch_first;

  size_t parameters_of_run() const { return biased ? 4 : 2; }

  // PyTorch's own steps take the rest, such as projections, and word the errors.
  bool takes(const Tensor& input, at::TensorList starts) const {
    if (!is_plain(input) || at::autocast::is_autocast_enabled(c10::kPrivateUse1) || input.dim() != 3 ||
        input.numel() == 0 || layers < 1 || parameters.size() != layers * directions * parameters_of_run()) {
      return false;
    }
    const auto fits = [&](const Tensor& it) {
      return is_plain(it) && it.device() == input.device() && it.dtype() == input.dtype();
    };
    const auto has_shape = [&](const Tensor& start) {
      return start.sizes().equals(
          {layers * directions, input.size(batch_first ? 0 : 1), parameters[1].size(-1)});
    };
    return std::ranges::all_of(parameters, fits) && std::ranges::all_of(starts, fits) &&
           std::ranges::all_of(starts, has_shape) && parameters[1].size(-1) > 0;
  }

  // The output, the last states and the last memories.
  Tensors run(const Tensor& input, at::TensorList starts) const {
    const auto if_defined = [](const Tensor& it) { return it.defined() ? std::optional(it) : std::nullopt; };
    const bool remembers = starts.size() == 2;
    Tensor x = batch_first ? input.transpose(0, 1) : input;
    Tensors last_states;
    Tensors last_memories;
    for (int64_t layer = 0; layer < layers; ++layer) {
      if (layer > 0) x = at::dropout(x, dropout, training);
      Tensors outputs;
      for (int64_t backwards = 0; backwards < directions; ++backwards) {
        const int64_t number = layer * directions + backwards;
        const at::TensorList own = parameters.slice(number * parameters_of_run(), parameters_of_run());
        const Run run{at::linear(backwards == 1 ? x.flip(0) : x, own[0], biased ? own[2] : Tensor()),
                      starts[0][number], remembers ? starts[1][number] : Tensor(), own[1],
                      biased ? own[3] : Tensor()};
        const Tensors results =
            at::GradMode::is_enabled()
                ? RecurrentLayer::apply(run.input_gates, run.state, if_defined(run.memory), run.weight,
                                        if_defined(run.bias))
                : Steps(run).results();
        last_states.push_back(results[0][-1]);
        if (remembers) last_memories.push_back(results[1]);
        outputs.push_back(backwards == 1 ? results[0].flip(0) : results[0]);
      }
      x = directions == 1 ? outputs[0] : at::cat(outputs, 2);
    }
    return {batch_first ? x.transpose(0, 1) : x, at::stack(last_states),
            remembers ? at::stack(last_memories) : Tensor()};
  }
};

std::tuple<Tensor, Tensor, Tensor> lstm(const Tensor& input, at::TensorList starts, at::TensorList parameters,
                                        bool biased, int64_t layers, double dropout, bool training,
                                        bool both_ways, bool batch_first) {
  const Network network{parameters, biased, layers, dropout, training, both_ways ? 2 : 1, batch_first};
  if (starts.size() != 2 || !network.takes(input, starts))
    return at::native::lstm(input, starts, parameters, biased, layers, dropout, training, both_ways,
                            batch_first);
  const Tensors results = network.run(input, starts);
  return {results[0], results[1], results[2]};
}

std::tuple<Tensor, Tensor> gru(const Tensor& input, const Tensor& start, at::TensorList parameters,
                               bool biased, int64_t layers, double dropout, bool training, bool both_ways,
                               bool batch_first) {
  const Network network{parameters, biased, layers, dropout, training, both_ways ? 2 : 1, batch_first};
  if (!network.takes(input, start))
    return at::native::gru(input, start, parameters, biased, layers, dropout, training, both_ways,
                           batch_first);
  const Tensors results = network.run(input, start);
  return {results[0], results[1]};
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, m) {
  m.impl("lstm.input", lstm);
  m.impl("gru.input", gru);
}

}  // namespace torch_vk::recurrent_layers_ops
