"""The allocator's history."""

import pickle

import pytest
import torch
from torch.cuda import _memory_viz

pytestmark = pytest.mark.once


@pytest.fixture(autouse=True)
def stops_recording():
    yield
    torch.vk.memory._record_memory_history(None)


def test_the_viewer_reads_which_line_allocated(tmp_path):
    torch.vk.empty_cache()
    torch.vk.memory._record_memory_history()
    kept = torch.empty(3 * 2**20 + 1, dtype=torch.uint8, device="vk")
    torch.empty(2**28, dtype=torch.uint8, device="vk")
    torch.vk.memory._dump_snapshot(tmp_path / "snapshot.pickle")
    snapshot = pickle.loads((tmp_path / "snapshot.pickle").read_bytes())

    segments = snapshot["segments"]
    assert all(sum(block["size"] for block in it["blocks"]) == it["total_size"] for it in segments)
    assert sum(it["allocated_size"] for it in segments) == torch.vk.memory_allocated()
    (block,) = (block for it in segments for block in it["blocks"] if block["requested_size"] == len(kept))
    assert block["frames"][0]["name"] == "test_the_viewer_reads_which_line_allocated"
    actions = [it["action"] for it in snapshot["device_traces"][0]]
    assert actions[-4:] == ["segment_alloc", "alloc", "free_requested", "free_completed"]
    assert "segments" in _memory_viz.segsum(snapshot) and "alloc" in _memory_viz.trace(snapshot)
    assert "<html>" in _memory_viz.trace_plot(snapshot)


@pytest.mark.parametrize(("options", "count"), [({"max_entries": 3}, 3), ({"enabled": "state"}, 0)])
def test_the_history_is_bounded(options, count):
    torch.vk.memory._record_memory_history(**options)
    x = torch.ones(4, device="vk", requires_grad=True)
    (x * x).sum().backward()
    assert len(torch.vk.memory._snapshot()["device_traces"][0]) == count
