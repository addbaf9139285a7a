"""Reads the layer's log: each workload's launches, with their arguments and barriers."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from audit.models.gpus import Gpu
from audit.models.kernels import Kernel, Launch


@dataclass
class Trace:
    """One run of a workload. A stage is what lies between two barriers."""

    name: str = ""
    ideal: float = 0
    multiply_adds: float = 0  # the fewest that could do the work
    megabytes: float = 0
    stages: list[list[Launch | int]] = field(default_factory=lambda: [[]])  # a number is a transfer's bytes


_NUM_WORKGROUPS = 50


def _reads_grid(head: str) -> bool:
    """The head lists the system values that a kernel reads, by Mesa's numbers."""
    mask = re.findall(r"system_values_read: (\S+)", head) or ["0"]
    return bool(int(mask[0].replace("'", ""), 16) >> _NUM_WORKGROUPS & 1)


def read_traces(folder: Path, gpu: Gpu) -> Iterator[Trace]:
    names = [it.stem for it in sorted(folder.glob("glsl/*.spv"), key=lambda it: it.stat().st_mtime_ns)]
    kernels: dict[int, Kernel] = {}
    trace, latest = Trace(), {}
    last: Launch | None = None
    uploads: dict[int, bytes] = {}  # of this workload, by address
    for event in map(json.loads, (folder / "log").open()):
        latest[event["event"]] = event
        match event:
            case {"event": "form", "lanes": lanes, "head": head}:
                number, text = latest["compile"]["kernel"], bytes.fromhex(head).decode()
                sizes = tuple(map(int, re.findall(r"workgroup_size: (\d+), (\d+), (\d+)", text)[0]))
                name = names[number - 1] if number <= len(names) else str(number)
                numbers = latest["compile"]["statistics"]
                kernels[number] = Kernel(
                    name,
                    gpu,
                    folder / f"isa/{number}.s",
                    numbers,
                    lanes,
                    sizes,
                    "ssbo" in text,
                    _reads_grid(text),
                )
            case {"event": "dispatch", "kernel": number, "grid": grid}:
                pushed = bytes.fromhex(latest["push"]["data"])
                # Without timestamps the watchdog cuts launches that a GPU would learn to keep whole.
                if (
                    last
                    and last.kernel is kernels[number]
                    and int.from_bytes(pushed[:8], "little") == last.grid[0]
                ):
                    last.grid[0] += grid[0]
                    continue
                tables = [(start, bytes.fromhex(data)) for start, data in latest["push"]["tables"]]
                trace.stages[-1].append(
                    last := Launch(kernels[number], grid, pushed, [*tables, *uploads.items()])
                )
            case {"event": "upload", "address": address, "data": data}:
                uploads[address] = bytes.fromhex(data).ljust(4 * -(-len(data) // 8), b"\0")
            case {"event": "transfer", "bytes": size}:
                trace.stages[-1].append(size)
            case {"event": "barrier"} if trace.stages[-1]:
                trace.stages.append([])
            case {"event": "begin"}:
                trace = Trace()
            case {"event": "end", "facts": facts}:
                yield Trace(**facts, stages=[it for it in trace.stages if it])
                trace, uploads = Trace(), {}
