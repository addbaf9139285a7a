"""Random programs over aliasing views, and threads. Validation cannot see a missing barrier."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_same

SIZE, POOLS = 6000, 3

STEPS = {
    "add": lambda to, source: to.add_(source.clone()),
    "mix": lambda to, source: to.copy_(source * 3 + to),
    "fill": lambda to, source: to.fill_(7),
    "total": lambda to, source: to.sub_(source.sum(dtype=torch.uint8)),
    "scan": lambda to, source: to.copy_(source.cumsum(0)),
    "flip": lambda to, source: to.copy_(source.flip(0)),
    "upload": lambda to, source: to.copy_(torch.arange(len(to)).byte(), non_blocking=True),
    "round trip": lambda to, source: to.copy_(source.cpu() + 1, non_blocking=True),
    "free": lambda to, source: (torch.full_like(source, 9), to.add_(torch.ones_like(to))),
}

windows = st.tuples(st.integers(0, POOLS - 1), st.integers(0, 900), st.integers(1, 3))
lengths = st.sampled_from([1, 3, 64, 1500, 5000])
programs = st.lists(st.tuples(st.sampled_from(sorted(STEPS)), windows, windows, lengths), max_size=40)


def run(program, device):
    pools = [torch.arange(3 * SIZE).mul(pool + 1).byte().to(device) for pool in range(POOLS)]
    for step, *places, length in program:
        STEPS[step](*(pools[pool][start::stride][:length] for pool, start, stride in places))
    return pools


@pytest.mark.core
@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(programs)
def test_random_programs(program):
    assert_same(run(program, "vk"), run(program, "cpu"))


def test_threads_train_at_once():
    def descend(seed, device="vk"):
        weight = torch.full((50,), float(seed), device=device, requires_grad=True)
        for _ in range(30):
            (gradient,) = torch.autograd.grad((weight * weight).sum(), weight)
            weight = (weight - 0.125 * gradient).detach().cpu().to(device).requires_grad_()
        return weight

    with ThreadPoolExecutor(4) as pool:
        assert_same(
            list(pool.map(descend, range(8))), [descend(seed, "cpu") for seed in range(8)], exact=True
        )


def test_a_loop_reuses_its_memory():
    x = torch.ones(100_000, device="vk")
    x = x + 1
    allocated, reserved, launches = (
        torch.vk.memory_allocated(),
        torch.vk.memory_reserved(),
        torch.vk.launch_count(),
    )
    for _ in range(100):
        x = x + 1
    assert torch.vk.memory_allocated() <= allocated
    assert torch.vk.memory_reserved() <= reserved + 4 * 2**20
    assert (torch.vk.launch_count() - launches, x[-1].item()) == (100, 102)
