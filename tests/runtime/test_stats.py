"""torch.vk.stats() and set_sync_debug_mode()."""

import pytest
import torch
from support import run_python

pytestmark = pytest.mark.once


def change_during(action):
    before = torch.vk.stats()
    action()
    return {name: value - before[name] for name, value in torch.vk.stats().items()}


def test_stats_count_launches_and_reads():
    x = torch.ones(100, device="vk")
    (x + 1).cpu()
    queued = change_during(lambda: x + 1)
    assert {name: value for name, value in queued.items() if value and name != "submissions"} == {
        "launches": 1
    }
    read = change_during(x.cpu)
    assert (read["launches"], read["transferred_bytes"]) == (0, 400)
    assert read["submissions"] + queued["submissions"] >= 1
    assert read["waits"] == 1 and read["wait_seconds"] > 0


def test_stats_start_no_device_and_count_each_kernel_once():
    script = """
assert not any(torch.vk.stats().values()) and not torch.vk.is_initialized()
x = torch.ones(3, device="vk")
counts = [(x.sin() if use else None, torch.vk.stats())[1] for use in (False, True, True)]
assert [it["kernels_compiled"] - counts[0]["kernels_compiled"] for it in counts] == [0, 1, 1]
assert counts[0]["compile_seconds"] < counts[1]["compile_seconds"] == counts[2]["compile_seconds"]
"""
    finished = run_python(script)
    assert finished.returncode == 0, finished.stderr


@pytest.fixture
def restored_mode():
    yield
    torch.vk.set_sync_debug_mode(0)


@pytest.mark.parametrize(
    "wait",
    [torch.Tensor.item, torch.Tensor.cpu, torch.nonzero, lambda _: torch.vk.current_stream().synchronize()],
)
def test_sync_debug_mode_finds_what_waits(wait, restored_mode):
    torch.vk.set_sync_debug_mode("error")
    assert torch.vk.get_sync_debug_mode() == 2
    x = torch.ones(1).to("vk") + 1
    with pytest.raises(RuntimeError, match="synchronizing"):
        wait(x)
    torch.vk.set_sync_debug_mode(1)
    with pytest.warns(UserWarning, match="synchronizing"):
        wait(x)


@pytest.mark.parametrize("mode", [3, -1, "loud"])
def test_an_unknown_sync_debug_mode_is_refused(mode):
    with pytest.raises(RuntimeError, match="invalid debug_mode"):
        torch.vk.set_sync_debug_mode(mode)
