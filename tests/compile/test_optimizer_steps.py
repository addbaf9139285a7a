"""A compiled optimizer's step."""

import pytest
import torch
from compiling import check_compiled
from support import assert_same, kernels_of, launches_of, sample, slow_but

pytestmark = pytest.mark.once
OPTIONS = {
    "AdamW": {},
    "SGD": {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1},
    "Adam": {"amsgrad": True, "maximize": True, "capturable": True},
    "RMSprop": {"centered": True, "momentum": 0.5},
    **{it: {} for it in ("Adadelta", "Adagrad", "Adamax", "ASGD", "NAdam", "RAdam", "Rprop")},
}


def optimizer_for(name, count):
    weights = [sample(2 + number, 3, seed=number).to("vk").requires_grad_() for number in range(count)]
    for weight in weights:
        weight.grad = weight.detach().cos()
    return weights, getattr(torch.optim, name)(weights, lr=0.01, **OPTIONS[name])


@pytest.mark.parametrize("name", slow_but(OPTIONS, "AdamW", "SGD"))
def test_launches_do_not_grow_with_the_count_of_tensors(name):
    def launches_for(count):
        (weights, optimizer), (expected, eager) = optimizer_for(name, count), optimizer_for(name, count)
        torch.compiler.reset()
        step = torch.compile(optimizer.step)
        for _ in range(3):
            step()
            eager.step()
        assert_same(weights, expected)
        return launches_of(step)

    # One launch moves the tensors. Others count steps, if the device does that.
    counts_there = OPTIONS[name].get("capturable") or name in ("RMSprop", "Adagrad", "ASGD")
    assert launches_for(2) == launches_for(5) <= (4 if counts_there else 1)


def test_lists_of_unlike_tensors():
    def blend(averages, weights):
        torch._foreach_lerp_(averages, weights, 0.25)
        return torch._foreach_mul(averages, weights[0].sum())

    def tensors(seed):
        shapes = (3, 5), (), (0,), (1,), (4, 2000), (7,)
        return [
            *(sample(*it, seed=seed) for it in shapes),
            sample(4, 3, seed=seed).t(),
            sample(6, dtype=torch.half),
        ]

    check_compiled(blend, tensors(0), tensors(1))


def test_each_tensor_is_read_and_written_once():
    _, optimizer = optimizer_for("AdamW", 3)
    step = torch.compile(optimizer.step)
    for _ in range(2):
        step()
    torch.vk.reset_peak_memory_stats()
    assert len(kernels_of(step)) == 1
    assert torch.vk.max_memory_allocated() == torch.vk.memory_allocated()
