"""The allocator's cache stays bounded, and storage may be shared until it is written."""

import pytest
import torch

pytestmark = pytest.mark.once

MIB = 2**20


def allocate(size):
    return torch.empty(size, dtype=torch.uint8, device="vk")


@pytest.mark.parametrize("sizes", [range(40, 100, 2), range(260, 276, 2)], ids=["small", "large"])
@pytest.mark.parametrize("keeps_last", [False, True])
def test_a_growing_tensor_does_not_fill_the_device(sizes, keeps_last):
    torch.vk.empty_cache()
    torch.vk.reset_peak_memory_stats()
    before = torch.vk.memory_reserved()
    for size in sizes:
        last = allocate(size * MIB)
        if not keeps_last:
            del last
        assert torch.vk.memory_reserved() - before <= 2 * torch.vk.max_memory_allocated() + size * MIB


def test_a_steady_loop_keeps_its_buffers():
    def step():
        for size in (MIB // 2, 2 * MIB, 20 * MIB):
            [allocate(size) for _ in range(20 * MIB // size // 2 + 1)]

    torch.vk.empty_cache()
    step(), step()
    before = torch.vk.memory_stats()["num_device_alloc"]
    step()
    assert torch.vk.memory_stats()["num_device_alloc"] == before


@pytest.mark.parametrize(
    "write",
    [
        lambda x: x.add_(1),
        lambda x: x.copy_(torch.ones(8)),
        lambda x: x.cumsum_(0),
        lambda x: x.resize_(64)[:8].mul_(2),
        lambda x: torch._foreach_add_([x], 1),
        lambda x: torch._foreach_zero_([x]),
    ],
)
def test_both_sides_of_a_lazy_clone_can_be_written(write):
    def run(device):
        first = torch.arange(8.0, device=device)
        second = torch._lazy_clone(first) if device == "vk" else first.clone()
        write(second)
        untouched = first.tolist()
        write(first), write(first)
        return untouched, first[:8].tolist(), second[:8].tolist()

    before = torch.vk.memory_allocated()
    assert run("vk") == run("cpu")
    assert torch.vk.memory_allocated() == before
