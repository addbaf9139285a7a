"""Bad input becomes an exception that names its cause, and the device works afterwards."""

import pytest
import torch
import torch.nn.functional as F
from support import run_python

pytestmark = pytest.mark.core

INDEXERS = {
    "index": lambda x, i: x[i],
    "index_put": lambda x, i: x.index_put_((i,), x[0].clone()),
    "index_select": lambda x, i: x.index_select(0, i),
    "embedding": lambda x, i: F.embedding(i, x),
    "gather": lambda x, i: x.gather(0, i[:, None]),
    "scatter": lambda x, i: x.scatter_(0, i[:, None], 1.0),
    "index_add": lambda x, i: x.index_add_(0, i, x[:1].clone().expand(len(i), -1)),
    "nll_loss": lambda x, i: F.nll_loss(x[:1].expand(len(i), -1), i),
}


@pytest.mark.parametrize("name", INDEXERS)
@pytest.mark.parametrize("count", [2, 2000])
def test_a_bad_index_raises_by_the_next_read(name, count):
    for bad in (4, -5, 2**32 + 1, -(2**63)):
        memory = torch.zeros(3, 4, 4, device="vk")
        index = torch.tensor([0] * (count - 1) + [bad], device="vk")
        INDEXERS[name](memory[1], index)
        with pytest.raises(IndexError, match=rf"{name}.*: index {bad} is out of bounds.* size 4"):
            memory.cpu()
        assert not memory[::2].any()


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int64])
@pytest.mark.parametrize("name", ["floor_divide", "remainder", "fmod"])
def test_integer_division_by_zero(name, dtype):
    x = torch.arange(5001, device="vk").to(dtype)
    getattr(torch, name)(x, x)
    with pytest.raises(RuntimeError, match=f"{name}.*: ZeroDivisionError"):
        torch.vk.synchronize()


def test_zeros_beyond_a_tensors_end_are_not_divisors():
    x = torch.zeros(5008, dtype=torch.int8, device="vk")
    ones = x[:5001].fill_(1)
    assert (ones // ones).sum().item() == 5001


def test_tensors_on_different_devices_are_refused():
    x, host = torch.ones(2, 2, device="vk"), torch.ones(2, 2)
    for call in (torch.add, torch.mm, lambda a, b: torch.cat([a, b]), lambda a, b: a.gather(0, b.long())):
        for operands in ((x, host), (host, x)):
            with pytest.raises(RuntimeError, match="device"):
                call(*operands)


def test_a_tensor_above_the_largest_allocation_is_refused_with_the_limit():
    size = min(torch.vk.get_device_properties().max_allocation, 2**50) + 1
    with pytest.raises(
        torch.OutOfMemoryError, match=r"Tried to allocate [\d.]+ MiB.*(largest allocation|limit) is"
    ):
        torch.empty(size, dtype=torch.uint8, device="vk")


def test_out_of_memory_releases_the_cache_first():
    torch.vk.empty_cache()
    usual = torch.vk.get_per_process_memory_fraction()
    megabyte, total = 2**20, torch.vk.get_device_properties().total_memory
    torch.vk.set_per_process_memory_fraction((torch.vk.memory_reserved() + 100 * megabyte) / total)
    try:
        torch.empty(60 * megabyte, dtype=torch.uint8, device="vk")
        kept = torch.empty(80 * megabyte, dtype=torch.uint8, device="vk")
        with pytest.raises(
            torch.OutOfMemoryError, match=r"Tried to allocate 80\.00 MiB.* allocated.* reserved"
        ):
            torch.empty_like(kept)
        assert kept[-3:].fill_(2).sum().item() == 6
    finally:
        torch.vk.set_per_process_memory_fraction(usual)


@pytest.mark.once
def test_sync_mode_raises_at_the_guilty_line():
    script = """
x = torch.ones(3, device="vk")
guilty = x[torch.tensor([3], device="vk")]
print("went on")
"""
    finished = run_python(script, TORCH_VK_SYNC="1")
    assert "IndexError: index: index 3" in finished.stderr
    assert not finished.stdout
