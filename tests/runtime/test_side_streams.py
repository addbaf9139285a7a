"""Copies of pinned memory on a side stream. tests/runtime/test_drivers.py runs these on held queues too."""

import pytest
import torch
from support import assert_same, sample


def pinned(value, count=1000):
    return torch.full((count,), float(value)).pin_memory()


def waits():
    return torch.vk.stats()["waits"]


def test_neither_direction_waits():
    side, source, landing = torch.vk.Stream(), pinned(3), pinned(0)
    torch.ones(1000, device="vk").add(1).cpu()
    before = waits()
    with torch.vk.stream(side):
        x = source.to("vk", non_blocking=True)
    torch.vk.current_stream().wait_stream(side)
    y = x + 1
    side.wait_stream(torch.vk.current_stream())
    with torch.vk.stream(side):
        landing.copy_(y, non_blocking=True)
        returned, done = y.to("cpu", non_blocking=True), side.record_event()
    assert waits() == before
    done.synchronize()
    assert side.query() and landing.eq(4).all() and returned.eq(4).all()


def test_a_freed_block_is_not_reused_under_a_copy():
    side, landing = torch.vk.Stream(), pinned(0)
    x = torch.full((1000,), 5.0, device="vk")
    side.wait_stream(torch.vk.current_stream())
    with torch.vk.stream(side):
        landing.copy_(x, non_blocking=True)
        x.record_stream(side)
        moved = [pinned(it).to("vk", non_blocking=True) for it in range(3)]
    del x
    assert torch.full((1000,), 9.0, device="vk").sum().item() == 9000
    side.synchronize()
    assert landing.eq(5).all() and [it.mean().item() for it in moved] == [0, 1, 2]


def test_an_upload_does_not_overtake_a_reader():
    side, x = torch.vk.Stream(), torch.ones(1000, device="vk")
    doubled = x * 2
    side.wait_stream(torch.vk.current_stream())
    with torch.vk.stream(side):
        x.copy_(pinned(7), non_blocking=True)
    side.synchronize()
    assert (doubled.mean().item(), x.mean().item()) == (2, 7)


def test_the_default_stream_sees_what_it_has_waited_for():
    side, host = torch.vk.Stream(), pinned(0)
    with torch.vk.stream(side):
        host.copy_(torch.full((1000,), 6.0, device="vk"), non_blocking=True)
    torch.vk.current_stream().wait_stream(side)
    assert host.to("vk").mean().item() == 6
    with torch.vk.stream(side):
        host.copy_(torch.full((1000,), 8.0, device="vk"), non_blocking=True)
    torch.vk.current_stream().wait_stream(side)
    torch.vk.current_stream().synchronize()
    assert host.eq(8).all()


def test_a_stream_covers_its_kernels_and_the_device_covers_all():
    side, host = torch.vk.Stream(), pinned(0)
    with torch.vk.stream(side):
        x = torch.ones(1000, device="vk")
    side.synchronize()
    assert torch.vk.current_stream().query()
    with torch.vk.stream(side):
        host.copy_(x, non_blocking=True)
    torch.vk.synchronize()
    assert host.eq(1).all()


def test_casts_layouts_and_broadcasts():
    side, data = torch.vk.Stream(), sample(6, 8)
    source, turned, with_gaps = data.pin_memory(), torch.empty(8, 6).double().pin_memory(), data.pin_memory()
    with torch.vk.stream(side):
        x = torch.empty(2, 6, 8, dtype=torch.half, device="vk").copy_(source, non_blocking=True)
        turned.t().copy_(x[1], non_blocking=True)
        with_gaps[:, ::2].copy_(x[0, :, 1::2], non_blocking=True)
    side.synchronize()
    assert_same(turned.t(), data.half().double(), exact=True)
    assert_same(with_gaps[:, ::2], data[:, 1::2].half().float(), exact=True)


def test_timed_events_enclose_a_copy():
    side, host = torch.vk.Stream(), pinned(0)
    start, end = (torch.vk.Event(enable_timing=True) for _ in range(2))
    with torch.vk.stream(side):
        start.record()
        host.copy_(torch.ones(1000, device="vk"), non_blocking=True)
        end.record()
    end.synchronize()
    assert host.eq(1).all() and start.elapsed_time(end) >= 0


def test_a_large_download_raises_before_it_writes():
    host, table = pinned(2, 1 << 19), torch.ones(3, device="vk")
    with pytest.raises(IndexError):
        host.copy_(table[torch.full((1 << 19,), 5, device="vk")])
    assert host.eq(2).all()
    assert host.copy_(torch.ones(1 << 19, device="vk")).eq(1).all()
