"""What the layer logged: the kernels that a driver compiled, and their launches."""

import json
import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

# Each driver has its own name for a statistic.
STATISTICS = {
    "instructions": ("Instructions", "Instruction count", "Instruction Count"),
    "registers": ("VGPRs", "Number of GPRs", "GPRs", "Registers used", "Max live registers"),
    "spills": ("Spilled VGPRs", "Spills to memory", "Spills", "STP Count"),
    "scratch": ("Scratch size", "SLM size", "Scratch", "STP Count", "Scratch Memory Size"),
}


@dataclass(frozen=True)
class Kernel:
    machine_code: Path
    spirv: Path | None  # only torch-vk's kernels have theirs kept
    seconds: float  # that the driver took to compile it
    statistics: dict[str, float] = field(compare=False)

    def statistic(self, name: str) -> int:
        for alias in STATISTICS[name]:
            if alias in self.statistics:
                return int(self.statistics[alias])
        raise LookupError(f"the driver reports no {name}")


@dataclass
class Trace:
    """One run of some work."""

    launches: list[tuple[Kernel, int]] = field(default_factory=list)  # with the count of workgroups
    submits: int = 0
    input_bytes: int = 0
    extra_bytes: int = 0  # the peak beyond the inputs

    def kernels(self) -> list[Kernel]:
        return list(dict.fromkeys(kernel for kernel, _ in self.launches))


class Ledger:
    """Reads the log from inside the program that the layer watches. Make it before Vulkan starts."""

    def __init__(self, folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        (folder / "isa").mkdir(parents=True)
        os.environ.update(DRY_RUN_FOLDER=str(folder), TORCH_VK_DUMP=str(folder / "glsl"))
        self._folder = folder
        self._log = (folder / "log").open("w+")
        self._kernels: dict[int, Kernel] = {}

    def record(self, work: Callable[[], object]) -> Trace:
        self._read()
        work()
        return self._read()

    def _read(self) -> Trace:
        # Kernels are dumped in the order in which they are compiled.
        dumps = sorted(self._folder.glob("glsl/*.spv"), key=lambda path: path.stat().st_mtime_ns)
        trace = Trace()
        for event in map(json.loads, self._log):
            match event:
                case {"event": "compile", "kernel": number, "seconds": seconds, "statistics": statistics}:
                    spirv = dumps[number - 1] if number <= len(dumps) else None
                    self._kernels[number] = Kernel(
                        self._folder / f"isa/{number}.s", spirv, seconds, statistics
                    )
                case {"event": "dispatch", "kernel": number, "groups": groups}:
                    trace.launches.append((self._kernels[number], groups))
                case {"event": "submit"}:
                    trace.submits += 1
        return trace
