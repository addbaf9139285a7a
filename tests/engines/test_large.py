"""Sizes past 16, 31 and 32 bits."""

import pytest
import torch


def test_more_workgroups_than_one_dispatch_takes():
    count = 2**23 + 2**20 + 5
    marks = torch.zeros(count + 1, dtype=torch.uint8, device="vk")
    marks[1:].fill_(1)  # misaligned, so one element for each thread
    assert torch.equal(marks.cpu(), torch.arange(count + 1).clamp(max=1).byte())


def large_bytes(count):
    if count > torch.vk.get_device_properties().max_allocation:
        pytest.skip("the driver's largest allocation is too small")
    return torch.empty(count, dtype=torch.uint8, device="vk")


@pytest.mark.parametrize("count", [2**31, 2**32 + 1024])
def test_views_that_span_a_huge_storage(count):
    ends = large_bytes(count).as_strided((2, 3), (count - 3, 1))
    ends.copy_(torch.arange(6).view(2, 3))
    assert ends.add_(1).flip(0).tolist() == [[4, 5, 6], [1, 2, 3]]
    assert ends.sum().item() == 21
    del ends
    torch.vk.empty_cache()


@pytest.mark.slow
def test_elementwise_over_2_to_the_31_elements():
    x = large_bytes(2**31).fill_(3).add_(1)
    assert x[:: 2**31 - 1].tolist() == [4, 4]
    assert x[2**30 - 2 : 2**30 + 2].tolist() == [4] * 4


@pytest.mark.slow
def test_reducing_more_than_2_to_the_31_elements():
    rows = torch.ones(2**11 + 1, 1, dtype=torch.uint8)
    rows[-1] = 2
    wide = rows.to("vk").expand(-1, 2**20)
    assert wide.sum().item() == 2**31 + 2**21
    assert wide.argmax().item() == 2**31
