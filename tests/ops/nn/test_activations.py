"""Activation functions and their gradients."""

import math
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from support import check, sample

ACTIVATIONS = {
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "silu": F.silu,
    "mish": F.mish,
    "selu": F.selu,
    "celu": partial(F.celu, alpha=0.7),
    "elu_in_place": lambda x: F.elu_(x * 1, 1.3),
    "leaky_relu": partial(F.leaky_relu, negative_slope=-0.3),
    "softplus": partial(F.softplus, beta=2, threshold=5),
    "hardtanh": partial(F.hardtanh, min_val=-0.5, max_val=3),
    "hardsigmoid": F.hardsigmoid,
    "hardswish": F.hardswish,
    "hardshrink": F.hardshrink,
    "softshrink": F.softshrink,
    "logsigmoid": F.logsigmoid,
    "glu": partial(F.glu, dim=0),
    "logit": partial(torch.logit, eps=0.1),
    "rrelu": F.rrelu,
}
CORNERS = [0.0, 0.5, -0.5, 3.0, -3.0, 30.0, -30.0, 200.0, -200.0]


def inputs(dtype):
    return torch.cat([sample(5, 9, dtype=dtype) * 2, torch.tensor([CORNERS], dtype=dtype)])


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize("dtype", [torch.float32, pytest.param(torch.float64, marks=pytest.mark.slow)])
def test_values_and_gradients(name, dtype):
    check(ACTIVATIONS[name], inputs(dtype), grad=True)


@pytest.mark.parametrize("name", sorted(set(ACTIVATIONS) - {"gelu"}))
def test_nan_and_infinities(name):
    check(ACTIVATIONS[name], torch.tensor([[math.nan, math.inf, -math.inf]] * 2).repeat(3, 3))


def test_prelu_sums_the_gradient_of_each_slope():
    check(F.prelu, sample(2, 3, 5), sample(3), grad=True)


def test_glu_has_forward_gradients():
    check(lambda x, tangent: torch.func.jvp(F.glu, (x,), (tangent,)), sample(3, 4), sample(3, 4, seed=1))


def test_add_relu():
    check(lambda a, b: torch._add_relu(a, b, alpha=2), sample(3, 4), sample(4))


def test_rrelu_draws_slopes_for_negative_inputs_only():
    x = sample(4000).to("vk").requires_grad_()
    y = F.rrelu(x, 0.1, 0.3, training=True)
    y.sum().backward()
    slopes, negative = x.grad.cpu(), x.detach().cpu() < 0
    torch.testing.assert_close(y.cpu(), x.cpu() * slopes)
    assert (slopes[~negative] == 1).all()
    assert 0.1 <= slopes[negative].min() < 0.11 and 0.29 < slopes[negative].max() <= 0.3
