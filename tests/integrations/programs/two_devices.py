"""Needs two devices."""

import io

import pytest
import torch
from torch.profiler import profile
from torch.testing import assert_close

import torch_vk

assert torch.vk.device_count() == 2
assert torch.vk.get_device_name(0) != torch.vk.get_device_name(1)
host = torch.arange(12, dtype=torch.float64).reshape(3, 4) / 7

# Values and gradients cross between the devices, whichever is current.
first = host.to("vk:0").requires_grad_()
second = first.t().to("vk:1")
assert second.device == torch.device("vk:1") and torch.vk.current_device() == 0
(second * second).sum().backward()
assert_close(first.grad.cpu(), 2 * host, rtol=0, atol=0)
with pytest.raises(RuntimeError, match="same device"):
    first.t() + second

with torch.vk.device(1):
    assert torch.ones(1, device="vk").device.index == torch.accelerator.current_device_index() == 1
    assert (first * 2).device.index == 0
assert torch.ones(1, device="vk").device.index == 0

before = [torch.vk.memory_allocated(index) for index in (0, 1)]
kept = torch.empty(1024, dtype=torch.uint8, device="vk:1")
assert [torch.vk.memory_allocated(index) for index in (0, 1)] == [before[0], before[1] + 1024]

# A lazy clone gets its own memory on its own device.
original = torch.ones(3, device="vk:1")
clone = torch._lazy_clone(original).add_(1)
assert (original.mul_(3).tolist(), clone.tolist()) == ([3, 3, 3], [2, 2, 2])

# Each has its own generator, and equal seeds give equal draws.
torch.manual_seed(1)
assert torch.equal(torch.rand(5, device="vk:0").cpu(), torch.rand(5, device="vk:1").cpu())

file = io.BytesIO()
torch.save(second, file)
for location, index in ((None, 1), ({"vk:1": "vk:0"}, 0)):
    file.seek(0)
    loaded = torch.load(file, map_location=location)
    assert loaded.device.index == index and torch.equal(loaded.cpu(), host.t())
assert torch.from_dlpack(kept).device == kept.device

events = [torch.vk.Event(enable_timing=True) for _ in range(2)]
for index, event in enumerate(events):
    event.record(torch.vk.current_stream(index))
    torch.vk.current_stream(1 - index).wait_event(event)
    assert event.query()
with pytest.raises(ValueError, match="different devices"):
    events[0].elapsed_time(events[1])

with profile() as profiler:
    first * first, second * second
assert [event.device_index for event in profiler.events() if event.name.startswith("vk::")] == [0, 1]

torch_vk.redirect()
assert torch.cuda.device_count() == 1 and host.to("cuda:1").device == second.device
