"""torch.compile, torch.func, gradcheck and DataParallel."""

import copy

import pytest
import torch
from support import assert_same, check, sample
from torch import func


@pytest.mark.once
def test_compile_with_default_arguments_agrees_with_eager():
    torch.manual_seed(0)
    eager = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Tanh(), torch.nn.Linear(4, 4)).to("vk")
    model = copy.deepcopy(eager)
    compiled = torch.compile(model, fullgraph=True)
    for rows in (3, 5):  # the second size makes the graph dynamic
        x = sample(rows, 4).to("vk")
        outputs = [compiled(x), eager(x)]
        assert_same(*outputs)
        sum(outputs).sum().backward()
    assert_same(*([weight.grad for weight in it.parameters()] for it in (model, eager)))


@pytest.mark.parametrize("options", [{}, {"mode": "reduce-overhead"}, {"backend": "aot_eager"}], ids=str)
@pytest.mark.once
def test_compile_a_graph_that_moves_to_the_device_and_autocasts(options):
    def function(x):
        moved = x.to("vk")
        with torch.autocast("vk"):
            return moved @ moved

    assert_same(torch.compile(function, fullgraph=True, **options)(sample(4, 4)), function(sample(4, 4)))


def formula(x):
    return (x * x.sum()).exp() / (1 + x * x)


@pytest.mark.parametrize("transform", [func.vmap, func.jacrev, func.jacfwd, func.functionalize])
def test_function_transforms_in_float64(transform):
    check(transform(formula), sample(2, 3, dtype=torch.float64))


def test_per_sample_gradients():
    def loss(weight, row):
        return (weight @ row).square().sum()

    check(func.vmap(func.grad(loss), in_dims=(None, 0)), sample(4, 4), sample(5, 4, seed=1))


def test_gradcheck_in_float64():
    x = sample(3, dtype=torch.float64).to("vk").requires_grad_()
    assert torch.autograd.gradcheck(formula, x, check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(formula, x)


@pytest.mark.slow
def test_graphs_on_the_cpu_reach_inductor_unchanged():
    from torch._inductor.utils import run_and_get_code

    result, code = run_and_get_code(torch.compile(lambda x: x + 1), torch.zeros(8))
    assert result.tolist() == [1] * 8 and "cpp_pybinding" in code[0]
    result, code = run_and_get_code(torch.compile(lambda x: x + 2), torch.zeros(8).to("vk"))
    assert result.tolist() == [2] * 8 and "cpp_pybinding" not in code[0]


def test_data_parallel_runs_the_whole_batch_on_one_device():
    layer = torch.nn.Linear(4, 4)
    expected = layer(sample(3, 4))
    actual = torch.nn.DataParallel(layer.to("vk"))(sample(3, 4))
    assert actual.is_vk
    assert_same(actual, expected)
