"""torch.vk and torch.accelerator: events, streams, generators, memory and data loading."""

import time

import pytest
import torch
from support import assert_same, needs_fork, sample
from torch.utils.data import DataLoader, TensorDataset


def timed_events(count):
    return [torch.vk.Event(enable_timing=True) for _ in range(count)]


@pytest.mark.core
def test_events_measure_work_in_milliseconds():
    x = torch.ones(1 << 18, device="vk").mul_(1)
    torch.vk.synchronize()
    start, middle, end = timed_events(3)
    began = time.perf_counter()
    start.record()
    x.mul_(2)
    middle.record()
    middle.synchronize()
    time.sleep(0.02)
    end.record()
    end.synchronize()
    on_host = (time.perf_counter() - began) * 1000
    assert start.query()
    assert start.elapsed_time(middle) > 0
    assert 19 < start.elapsed_time(end) < on_host * 1.01
    assert end.elapsed_time(start) == -start.elapsed_time(end)


def test_thousands_of_events_keep_their_own_times():
    for _ in range(2):  # the second round reuses the first one's slots
        events = timed_events(1100)
        for event in events:
            event.record()
        torch.vk.synchronize()
        times = [events[0].elapsed_time(event) for event in events]
        assert times == sorted(times) and times[-1] > 0


def test_events_refuse_what_they_cannot_do():
    plain, timed = torch.vk.Event(), torch.vk.Event(enable_timing=True)
    with pytest.raises(ValueError, match="must be recorded"):
        timed.elapsed_time(timed)
    plain.record()
    with pytest.raises(ValueError, match="enable_timing"):
        plain.elapsed_time(plain)
    with pytest.raises(NotImplementedError, match="between processes"):
        torch.vk.Event(interprocess=True)


def test_work_on_a_side_stream_is_ordered_with_the_rest():
    side, main = torch.vk.Stream(), torch.vk.current_stream()
    assert main == torch.vk.default_stream() != side
    x = sample(9).to("vk").requires_grad_()
    side.wait_stream(main)
    with torch.vk.stream(side):
        assert torch.vk.current_stream() == torch.accelerator.current_stream() == side
        y = x * x
        y.record_stream(main)
    assert torch.vk.current_stream() == main
    main.wait_event(event := side.record_event(torch.vk.Event()))
    assert isinstance(event, torch.vk.Event)
    y.sum().backward()
    side.synchronize()
    assert_same(x.grad, 2 * sample(9))
    assert side.query()


def test_it_is_the_current_accelerator():
    assert torch.accelerator.current_accelerator(check_available=True) == torch.device("vk")
    assert torch.accelerator.device_count() == torch.vk.device_count() > 0
    assert torch.get_device_module("vk") is torch.vk
    assert torch.ones(1).to(0).is_vk and torch.ones(1).vk().is_vk
    assert {torch.float64, torch.bfloat16} <= torch.accelerator.get_device_capability()["supported_dtypes"]
    assert torch.vk.get_device_properties("vk:0").name == torch.vk.get_device_name()


def test_bad_devices_are_refused():
    with pytest.raises(ValueError, match="Expected a vk device"):
        torch.vk.synchronize("cpu")
    for index in (15, 16, 200, 256):
        for call in (
            torch.vk.set_device,
            torch.vk.get_device_name,
            torch.vk.Stream,
            torch.vk.memory_allocated,
        ):
            with pytest.raises(RuntimeError, match=f"invalid device index {index}"):
                call(index)


def test_generators_repeat_and_resume():
    generator = torch.Generator("vk").manual_seed(3)
    first = torch.rand(9, device="vk", generator=generator)
    twin = generator.clone_state()
    assert torch.equal(*(torch.rand(9, device="vk", generator=it) for it in (generator, twin)))
    torch.manual_seed(3)
    assert torch.vk.initial_seed() == 3
    with torch.random.fork_rng([0], device_type="vk"):
        torch.rand(9, device="vk")
    assert torch.equal(torch.rand(9, device="vk"), first)


def test_memory_statistics_follow_tensors():
    torch.vk.reset_peak_memory_stats()
    before = torch.vk.memory_allocated()
    x = torch.empty(8 << 20, dtype=torch.uint8, device="vk")
    assert torch.accelerator.memory_allocated() == before + (8 << 20) <= torch.vk.memory_reserved()
    assert f"{before + (8 << 20):,}" in torch.vk.memory_summary()
    del x
    assert (torch.vk.memory_allocated(), torch.vk.max_memory_allocated()) == (before, before + (8 << 20))
    free, total = torch.vk.mem_get_info()
    assert 0 < free < total


def test_memory_fraction_limits_allocations():
    torch.vk.empty_cache()
    fraction = (torch.vk.memory_reserved() + (16 << 20)) / torch.vk.mem_get_info()[1]
    torch.vk.set_per_process_memory_fraction(fraction)
    try:
        assert torch.vk.get_per_process_memory_fraction() == pytest.approx(fraction)
        torch.empty(8 << 20, dtype=torch.uint8, device="vk")
        with pytest.raises(torch.OutOfMemoryError, match="the limit is"):
            torch.empty(torch.vk.memory_reserved() + (32 << 20), dtype=torch.uint8, device="vk")
    finally:
        torch.vk.set_per_process_memory_fraction(1.0)
    for bad in (-0.1, 1.5, float("nan")):
        with pytest.raises(ValueError, match="between 0 and 1"):
            torch.vk.set_per_process_memory_fraction(bad)


@pytest.mark.core
def test_pinned_memory_and_non_blocking_copies():
    pinned = sample(5, 7).pin_memory()
    assert pinned.is_pinned() and pinned[2:].is_pinned() and not sample(5).is_pinned()
    assert torch.empty(3, pin_memory=True).is_pinned()
    moved = pinned.to("vk", non_blocking=True)
    pinned.zero_()
    assert_same(moved.to("cpu", non_blocking=True), sample(5, 7), exact=True)
    torch.empty(0).pin_memory().to("vk", non_blocking=True)
    if hasattr(torch.accelerator, "empty_host_cache"):
        torch.accelerator.empty_host_cache()
        assert pinned.is_pinned()


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_data_loader_with_workers_and_pinning():
    data = sample(12, 3)
    data.to("vk")  # the workers fork from a process that uses the device
    loader = DataLoader(TensorDataset(data), batch_size=4, num_workers=2, pin_memory=True, timeout=60)
    batches = [batch for (batch,) in loader]
    assert all(batch.is_pinned() for batch in batches)
    assert_same(torch.cat([batch.to("vk", non_blocking=True) for batch in batches]), data, exact=True)


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
@needs_fork
def test_a_forked_worker_that_touches_the_device_gets_an_error():
    data = TensorDataset(sample(4, 3).to("vk"))
    loader = DataLoader(data, num_workers=1, timeout=60, multiprocessing_context="fork")
    with pytest.raises(RuntimeError, match="fork"):
        next(iter(loader))
    untouched = DataLoader(data, None, num_workers=1, timeout=60, multiprocessing_context="fork")
    with pytest.raises(RuntimeError, match="fork"):
        next(iter(untouched))
