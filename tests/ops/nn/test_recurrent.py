"""LSTM and GRU layers, whose gates are fused."""

import copy

import pytest
import torch
from support import assert_same, check, launches_of, sample
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils._pytree import tree_leaves

slow = pytest.mark.slow


@pytest.mark.parametrize(
    "dtype",
    [torch.float32, pytest.param(torch.float64, marks=slow), pytest.param(torch.complex64, marks=slow)],
)
@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize(("cell", "gates"), [(torch.lstm_cell, 4), (torch.gru_cell, 3)])
def test_cells(cell, gates, bias, dtype):
    shapes = [(2, 3), (2, 5), (2, 5), (gates * 5, 3), (gates * 5, 5)] + [(gates * 5,)] * (2 * bias)

    def step(x, hidden, memory, *weights):
        return cell(x, (hidden, memory) if gates == 4 else hidden, *weights)

    check(step, *(sample(*shape, dtype=dtype, seed=i) / 3 for i, shape in enumerate(shapes)), grad=True)


def test_forward_mode_gradients():
    def tangents(x, state, *weights):
        return torch.func.jvp(lambda x: torch.gru_cell(x, state, *weights), (x,), (x,))

    check(tangents, sample(2, 3), sample(2, 5), sample(15, 3), sample(15, 5))


@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU])
def test_packed_bidirectional_layers(layer):
    def run(module, device):
        output, state = module(pack_padded_sequence(sample(5, 3, 4).to(device), [5, 3, 2]))
        output.data.square().sum().backward()
        return output.data, state, [parameter.grad for parameter in module.parameters()]

    torch.manual_seed(0)
    module = layer(4, 6, num_layers=2, bidirectional=True)
    assert_same(run(copy.deepcopy(module).to("vk"), "vk"), run(module, "cpu"))


def run_layer(layer, device, use, dtype=torch.float32, **options):
    torch.manual_seed(0)
    module = layer(4, 6, **options).to(device, dtype)
    return use(module, sample(5, 3, 4, dtype=dtype).to(device).requires_grad_())


def everything(module, x):
    _, start = module(x)
    results = tree_leaves(module(x, start))
    loss = sum((each * sample(*each.shape, seed=1).to(each)).sum() for each in results)
    return results, torch.autograd.grad(loss, [x, *module.parameters()])


def penalized(module, x):
    _, start = module(x)
    (grad,) = torch.autograd.grad(module(x, start)[0].square().sum(), module.weight_hh_l0, create_graph=True)
    return grad, torch.autograd.grad(grad.square().sum(), [x, *module.parameters()])


def overwritten(module, x):
    module.requires_grad_(False)
    return torch.autograd.grad(module(x)[0].relu_().sum(), x)


def without_gradients(module, x):
    with torch.no_grad():
        return module(x), module(x[0])


def batched_gradients(module, x):
    y = module(x)[0]
    return torch.autograd.grad(y, x, sample(2, *y.shape).to(y), is_grads_batched=True)


def functional_gradient(module, x):
    return torch.func.grad(lambda x: module(x)[0].sum())(x)


@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU])
@pytest.mark.parametrize(
    ("use", "options"),
    [
        (everything, {}),
        (everything, {"num_layers": 2, "bidirectional": True, "batch_first": True, "bias": False}),
        (without_gradients, {"num_layers": 2}),
        *(
            pytest.param(use, {"dtype": torch.float64}, marks=slow)
            for use in (everything, penalized, overwritten, batched_gradients, functional_gradient)
        ),
    ],
)
def test_layers(layer, use, options):
    assert_same(run_layer(layer, "vk", use, **options), run_layer(layer, "cpu", use, **options))


@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU])
def test_a_step_takes_two_launches_each_way(layer):
    module = layer(4, 6).to("vk")
    assert launches_of(lambda x: module(x)[0].sum().backward(), sample(50, 3, 4)) < 4 * 50 + 30
