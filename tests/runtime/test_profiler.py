"""Device time and memory in PyTorch's profilers."""

import json

import pytest
import torch
from support import sample
from torch.profiler import ProfilerActivity, profile, schedule


def step(x):
    (x @ x).sum().backward()


@pytest.fixture
def x():
    return sample(64, 64).to("vk").requires_grad_()


@pytest.mark.core
def test_operators_get_device_time_and_the_trace_has_their_kernels(x, tmp_path):
    step(x)  # the first use of a fast path also launches its check
    before = torch.vk.launch_count()
    with profile() as profiler:
        step(x)
    launches = torch.vk.launch_count() - before
    averages = {row.key: row for row in profiler.key_averages()}
    assert averages["aten::mm"].self_device_time_total > 0
    assert averages["MmBackward0"].device_time_total > 0  # on autograd's thread
    assert averages["aten::t"].device_time_total == 0
    assert "Self VK" in profiler.key_averages().table()

    profiler.export_chrome_trace(str(tmp_path / "trace.json"))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    kernels = [event for event in events if event.get("cat") == "kernel"]
    operators = {event["args"]["External id"]: event for event in events if event.get("cat") == "cpu_op"}
    assert len(kernels) == launches
    assert {"vk::sum-float32"} <= {kernel["name"] for kernel in kernels}
    for kernel in kernels:
        assert kernel["name"].startswith("vk::")
        assert 0 <= kernel["ts"] - operators[kernel["args"]["External id"]]["ts"] < 60e6


def test_a_schedule_traces_only_its_active_steps(x):
    counts = []

    def count(profiler):
        counts.append(sum(len(event.kernels) for event in profiler.events() if event.name == "aten::mm"))

    with profile(schedule=schedule(wait=1, warmup=1, active=2), on_trace_ready=count) as profiler:
        for _ in range(8):
            x @ x
            profiler.step()
    assert counts == [2, 2]


def test_the_cpu_activity_alone_leaves_the_device_out(x):
    with profile(activities=[ProfilerActivity.CPU]) as profiler:
        step(x)
    assert not any(event.name.startswith("vk::") for event in profiler.events())


def test_memory_is_charged_to_its_operator(x):
    with profile(profile_memory=True) as profiler:
        kept = x * 2
    (event,) = (event for event in profiler.events() if event.name == "aten::mul")
    assert event.device_memory_usage == kept.nbytes


def test_the_autograd_profiler_times_operators(x):
    with torch.autograd.profiler.profile(use_device="vk") as profiler:
        step(x)
    assert {row.key: row for row in profiler.key_averages()}["aten::mm"].device_time_total > 0


def test_a_kernel_is_named_by_its_operator_method_and_dtypes(gpu_plan):
    a = sample(96, 96).to("vk")
    with profile() as profiler:
        (a @ a).to(torch.int32)
    names = {event.name for event in profiler.events()}
    assert {"vk::mm-tiled_matmul-float32", "vk::copy-int32-float32"} <= names
