"""LSTM and GRU layers, whose gates are fused."""

import copy

import pytest
import torch
from support import assert_same, check, sample
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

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
