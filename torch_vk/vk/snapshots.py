"""The allocator's history, in the form that PyTorch's memory viewer reads."""

import pickle
import sys
from pathlib import Path
from typing import Any, Literal

from torch_vk import _C
from torch_vk.vk.devices import DeviceLike


def _record_memory_history(
    enabled: Literal["state", "all"] | bool | None = "all",
    context: Literal["state", "alloc", "all"] | None = "all",
    stacks: Literal["python", "all"] = "python",
    max_entries: int = sys.maxsize,
    device: DeviceLike = None,
    clear_history: bool = False,
) -> None:
    """From now on, and on all devices, keeps the stack that made each block. "all" also keeps the last
    `max_entries` allocations and frees, and None stops. `stacks="all"` adds C++ frames."""
    if enabled not in ("state", "all", None, False, True) or context not in ("state", "alloc", "all", None):
        raise ValueError(f"_record_memory_history: enabled={enabled!r} or context={context!r} is no choice")
    events = 0 if enabled == "state" else max_entries
    _C.record_memory_history(
        bool(enabled), events, context is not None, context == "all", stacks == "all", clear_history
    )


def _block(address: int, size: int, asked: int = 0, frames: Any = ()) -> dict[str, Any]:
    state = "active_allocated" if asked else "inactive"
    return {"address": address, "size": size, "requested_size": asked, "state": state, "frames": list(frames)}


def _segment(device: int, start: int, size: int, used: list[dict[str, Any]]) -> dict[str, Any]:
    blocks, end = [], start
    for block in [*used, _block(start + size, 0)]:
        blocks += [_block(end, block["address"] - end), block]
        end = block["address"] + block["size"]
    allocated = sum(it["size"] for it in used)
    return {
        "device": device,
        "address": start,
        "total_size": size,
        "allocated_size": allocated,
        "active_size": allocated,
        "requested_size": sum(it["requested_size"] for it in used),
        "stream": 0,
        "segment_type": "large",
        "segment_pool_id": (0, 0),
        "is_expandable": False,
        "frames": [],
        "blocks": [it for it in blocks if it["size"]],
    }


def _of_device(device: int) -> tuple[list[Any], list[Any]]:
    sizes, blocks, events, stacks, places = _C.memory_snapshot(device)
    frames = [{"filename": file, "line": line, "name": name} for file, line, name in places]
    named: dict[int | None, Any] = {
        number: [frames[it] for it in stack] for number, stack in enumerate(stacks)
    }
    named[None] = []
    used = [_block(address, size, asked, named[stack]) for address, size, asked, stack in blocks]
    segments = [
        _segment(device, start, size, [it for it in used if 0 <= it["address"] - start < size])
        for start, size in sizes.items()
    ]
    keys = "action", "addr", "size", "stream", "time_us", "frames"
    return segments, [dict(zip(keys, (*it, named[stack]), strict=True)) for *it, stack in events]


def _snapshot(device: DeviceLike = None) -> dict[str, Any]:
    """The segments and blocks of all devices, and the events that have been recorded."""
    parts = {it: _of_device(it) for it in _C.started_devices()}
    return {
        "segments": [it for segments, _ in parts.values() for it in segments],
        "device_traces": [parts[it][1] if it in parts else [] for it in range(_C.device_count())],
    }


def _dump_snapshot(filename: str | Path = "dump_snapshot.pickle") -> None:
    """Saves `_snapshot()` for pytorch.org/memory_viz, or for `python -m torch.cuda._memory_viz`."""
    Path(filename).write_bytes(pickle.dumps(_snapshot()))
