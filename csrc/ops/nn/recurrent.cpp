// The gates of LSTM and GRU cells, each in one launch. PyTorch does the matrix products.
#include "ops/nn/recurrent.h"

#include <ATen/TracerMode.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include "backend/operators/registration.h"
#include "engines/elementwise/map.h"

namespace torch_vk::recurrent_ops {
namespace {

using at::Tensor;
using Optional = std::optional<Tensor>;

// Steps through a state of shape [batch, hidden], beside tensors that hold several such blocks side by side.
class Cell : public Map {
 public:
  Cell(const char* name, const Tensor& state) : Map(name, state), state_(state) {
    check_dtype(name, state.scalar_type(), kInexact);
    TORCH_CHECK(state.dim() == 2, name, ": expected a state with 2 dimensions, but got ", state.dim());
  }

  Tensor new_blocks(int64_t count) const {
    return state_.new_empty({state_.size(0), count * state_.size(1)});
  }

  // Undefined handles for an absent tensor.
  Values inputs(const Optional& blocks, int64_t count) {
    const bool absent = !blocks || !blocks->defined();
    Values handles;
    for (int64_t i = 0; i < count; ++i)
      handles.push_back(input(absent ? Tensor() : block(*blocks, i, count)));
    return handles;
  }

  std::vector<Output> outputs(const Tensor& blocks, int64_t count) {
    std::vector<Output> handles;
    handles.reserve(count);
    for (int64_t i = 0; i < count; ++i) handles.push_back(output(block(blocks, i, count)));
    return handles;
  }

 private:
  Tensor block(const Tensor& blocks, int64_t number, int64_t count) const {
    const int64_t hidden = state_.size(1);
    TORCH_CHECK(blocks.size(-1) == count * hidden, name(), ": expected ", count * hidden,
                " numbers for each sample, but got a tensor of shape ", blocks.sizes());
    return blocks.narrow(-1, number * hidden, hidden);
  }

  Tensor state_;
};

// The input's or the hidden state's share of each gate.
class Gates {
 public:
  Gates(Cell& cell, const Tensor& products, const Optional& bias, int64_t count)
      : products_(cell.inputs(products, count)), biases_(cell.inputs(bias, count)) {}

  Value operator[](size_t gate) const {
    return biases_[gate].defined() ? products_[gate] + biases_[gate] : products_[gate];
  }

 private:
  Values products_, biases_;
};

void store_all(const std::vector<Output>& outputs, const Values& values) {
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i].store(values[i]);
}

Value through_sigmoid(Value grad, Value y) { return grad * ((1 - y) * y); }

Value through_tanh(Value grad, Value y) { return grad * (1 - y * y); }

Tensor bias_gradient(const Tensor& grad_gates, bool has_bias) {
  return has_bias ? grad_gates.sum(0) : Tensor();
}

std::tuple<Tensor, Tensor, Tensor> lstm_cell(const Tensor& input_gates, const Tensor& hidden_gates,
                                             const Tensor& cx, const Optional& input_bias,
                                             const Optional& hidden_bias) {
  Cell cell("lstm_cell", cx);
  const std::tuple results{cell.new_blocks(1), cell.new_blocks(1), cell.new_blocks(4)};
  const Gates from_input(cell, input_gates, input_bias, 4);
  const Gates from_hidden(cell, hidden_gates, hidden_bias, 4);
  const Value old_memory = cell.input(cx);
  const std::vector states{cell.output(std::get<0>(results)), cell.output(std::get<1>(results))};
  const std::vector<Output> saved = cell.outputs(std::get<2>(results), 4);
  cell.run([&] {
    const Value admit = sigmoid(from_input[0] + from_hidden[0]);
    const Value keep = sigmoid(from_input[1] + from_hidden[1]);
    const Value news = tanh(from_input[2] + from_hidden[2]);
    const Value emit = sigmoid(from_input[3] + from_hidden[3]);
    const Value memory = keep * old_memory + admit * news;
    store_all(states, {emit * tanh(memory), memory});
    store_all(saved, {admit, keep, news, emit});
  });
  return results;
}

std::tuple<Tensor, Tensor, Tensor> lstm_cell_backward(const Optional& grad_hy, const Optional& grad_cy,
                                                      const Tensor& cx, const Tensor& cy,
                                                      const Tensor& workspace, bool has_bias) {
  Cell cell("lstm_cell_backward", cx);
  const Tensor grad_gates = cell.new_blocks(4);
  const Tensor grad_cx = cell.new_blocks(1);
  const Value given_hidden = cell.input(grad_hy);
  const Value given_memory = cell.input(grad_cy);
  const Value old_memory = cell.input(cx);
  const Value memory = cell.input(cy);
  const Values saved = cell.inputs(workspace, 4);
  const std::vector<Output> gates = cell.outputs(grad_gates, 4);
  const Output grad_old_memory = cell.output(grad_cx);
  cell.run([&] {
    const auto [admit, keep, news, emit] = std::tie(saved[0], saved[1], saved[2], saved[3]);
    const Value squashed = tanh(memory);
    const Value grad_hidden = given_hidden.defined() ? given_hidden : 0;
    const Value grad =
        through_tanh(grad_hidden * emit, squashed) + (given_memory.defined() ? given_memory : 0);
    store_all(gates, {through_sigmoid(grad * news, admit), through_sigmoid(grad * old_memory, keep),
                      through_tanh(grad * admit, news), through_sigmoid(grad_hidden * squashed, emit)});
    grad_old_memory.store(grad * keep);
  });
  return {grad_gates, grad_cx, bias_gradient(grad_gates, has_bias)};
}

std::tuple<Tensor, Tensor> gru_cell(const Tensor& input_gates, const Tensor& hidden_gates, const Tensor& hx,
                                    const Optional& input_bias, const Optional& hidden_bias) {
  Cell cell("gru_cell", hx);
  const Tensor hy = cell.new_blocks(1);
  const Tensor workspace = cell.new_blocks(5);
  const Gates from_input(cell, input_gates, input_bias, 3);
  const Gates from_hidden(cell, hidden_gates, hidden_bias, 3);
  const Value old_state = cell.input(hx);
  const Output state = cell.output(hy);
  const std::vector<Output> saved = cell.outputs(workspace, 5);
  cell.run([&] {
    const Value reset = sigmoid(from_input[0] + from_hidden[0]);
    const Value keep = sigmoid(from_input[1] + from_hidden[1]);
    const Value recalled = from_hidden[2];
    const Value news = tanh(from_input[2] + reset * recalled);
    state.store(news + keep * (old_state - news));
    store_all(saved, {reset, keep, news, old_state, recalled});
  });
  return {hy, workspace};
}

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> gru_cell_backward(const Tensor& grad_hy,
                                                                     const Tensor& workspace, bool has_bias) {
  const auto [to_input, to_hidden, to_state] = gru_gradients(grad_hy, {}, workspace);
  return {to_input, to_hidden, to_state, bias_gradient(to_input, has_bias),
          bias_gradient(to_hidden, has_bias)};
}

// A cell in operators that every device has, from the input's and the hidden state's share of the gates.
template <int64_t kGates>
std::vector<Tensor> portable_cell(const Tensor& input_gates, const Tensor& hidden_gates,
                                  const Tensor& state) {
  const std::vector<Tensor> input = input_gates.chunk(kGates, -1);
  const std::vector<Tensor> hidden = hidden_gates.chunk(kGates, -1);
  const auto gate = [&](size_t i) { return (input[i] + hidden[i]).sigmoid(); };
  if constexpr (kGates == 4) {
    const Tensor memory = gate(1) * state + gate(0) * (input[2] + hidden[2]).tanh();
    return {gate(3) * memory.tanh(), memory};
  } else {
    const Tensor news = (input[2] + gate(0) * hidden[2]).tanh();
    return {news + gate(1) * (state - news)};
  }
}

Tensor with_bias(const c10::IValue& products, const c10::IValue& bias) {
  const Tensor offsets = bias.toOptional<Tensor>().value_or(Tensor());
  return offsets.defined() ? products.toTensor() + offsets : products.toTensor();
}

// Both cells take input gates, hidden gates, a state and two biases.
template <int64_t kGates>
void differentiable_cell(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  constexpr size_t kArguments = 5;
  const auto is_unfit = [](const c10::IValue& it) { return it.isTensor() && prevents_fusing(it.toTensor()); };
  if (std::ranges::none_of(torch::jit::last(*stack, kArguments), is_unfit))
    return op.callBoxedForDispatchKey(c10::DispatchKey::Autograd, *stack);
  const std::vector<c10::IValue> given = torch::jit::pop(*stack, kArguments);
  const Tensor& state = given[2].toTensor();
  for (Tensor& result :
       portable_cell<kGates>(with_bias(given[0], given[3]), with_bias(given[1], given[4]), state))
    stack->emplace_back(std::move(result));
  torch::jit::push(*stack, state.new_empty({0}));  // the workspace
}

// torch.jit.trace would record the fused operator before the kernel above is reached. An exporter would
// ask it for its shapes, which PyTorch cannot give without biases.
bool is_traced(const Tensor& input) {
  return at::tracer::impl::is_dispatch_enabled() || input.key_set().has(c10::DispatchKey::Python);
}

std::tuple<Tensor, Tensor> traceable_lstm_cell(const Tensor& input, at::TensorList hx, const Tensor& w_ih,
                                               const Tensor& w_hh, const Optional& b_ih,
                                               const Optional& b_hh) {
  if (!is_traced(input) || hx.size() != 2) return at::native::lstm_cell(input, hx, w_ih, w_hh, b_ih, b_hh);
  const auto states = portable_cell<4>(at::linear(input, w_ih, b_ih), at::linear(hx[0], w_hh, b_hh), hx[1]);
  return {states[0], states[1]};
}

Tensor traceable_gru_cell(const Tensor& input, const Tensor& hx, const Tensor& w_ih, const Tensor& w_hh,
                          const Optional& b_ih, const Optional& b_hh) {
  if (!is_traced(input)) return at::native::gru_cell(input, hx, w_ih, w_hh, b_ih, b_hh);
  return portable_cell<3>(at::linear(input, w_ih, b_ih), at::linear(hx, w_hh, b_hh), hx)[0];
}

}  // namespace

std::tuple<Tensor, Tensor, Tensor> gru_gradients(const Tensor& grad_hy, const Tensor& more,
                                                 const Tensor& workspace) {
  Cell cell("gru_cell_backward", grad_hy);
  const Tensor grad_input_gates = cell.new_blocks(3);
  const Tensor grad_hidden_gates = cell.new_blocks(3);
  const Tensor grad_hx = cell.new_blocks(1);
  const Value given = cell.input(grad_hy);
  const Value also = cell.input(more);
  const Values saved = cell.inputs(workspace, 5);
  const std::vector<Output> to_input = cell.outputs(grad_input_gates, 3);
  const std::vector<Output> to_hidden = cell.outputs(grad_hidden_gates, 3);
  const Output grad_old_state = cell.output(grad_hx);
  cell.run([&] {
    const auto [reset, keep, news, old_state, recalled] =
        std::tie(saved[0], saved[1], saved[2], saved[3], saved[4]);
    const Value grad = also.defined() ? given + also : given;
    const Value grad_news = through_tanh(grad * (1 - keep), news);
    const Value grad_reset = through_sigmoid(grad_news * recalled, reset);
    const Value grad_keep = through_sigmoid(grad * (old_state - news), keep);
    store_all(to_input, {grad_reset, grad_keep, grad_news});
    store_all(to_hidden, {grad_reset, grad_keep, grad_news * reset});
    grad_old_state.store(grad * keep);
  });
  return {grad_input_gates, grad_hidden_gates, grad_hx};
}

// PyTorch's derivatives of the fused cells cover neither complex numbers nor forward mode. An exporter,
// whose tensors are subclasses, must not record an operator that the CPU lacks.
bool prevents_fusing(const Tensor& tensor) {
  return tensor.defined() && (tensor.is_complex() || tensor._fw_grad(0).defined() ||
                              tensor.key_set().has(c10::DispatchKey::Python));
}

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, m) {
  m.impl("lstm_cell", traceable_lstm_cell);
  m.impl("gru_cell", traceable_gru_cell);
  m.impl("_thnn_fused_lstm_cell", torch::CppFunction::makeFromBoxedFunction<&differentiable_cell<4>>());
  m.impl("_thnn_fused_gru_cell", torch::CppFunction::makeFromBoxedFunction<&differentiable_cell<3>>());
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("lstm_cell", traceable_lstm_cell);  // for inference mode
  m.impl("gru_cell", traceable_gru_cell);
  m.impl("_thnn_fused_lstm_cell", lstm_cell);
  m.impl("_thnn_fused_lstm_cell_backward_impl", lstm_cell_backward);
  m.impl("_thnn_fused_gru_cell", gru_cell);
  m.impl("_thnn_fused_gru_cell_backward", gru_cell_backward);
}

}  // namespace torch_vk::recurrent_ops
