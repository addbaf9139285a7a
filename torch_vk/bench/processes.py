"""Starts the processes that do the timing."""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch

from torch_vk.bench.cases import Case

Results = dict[str, dict[str, Any]]

HERE = Path(__file__).parent

# Both need the device started anew, so each set of rows runs in its own process.
FLOAT64_MODES = {"": {}, "native": {"TORCH_VK_SELF_CHECK": "0"}, "emulated": {"TORCH_VK_DISABLE": "float64"}}


def _measure(command: list[str], cases: list[Case], settings: dict[str, str]) -> Results:
    """A crash costs one case."""
    results: Results = {}
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "results.pt")
        while pending := [case.name for case in cases if case.name not in results]:
            torch.save({}, out)
            subprocess.run([*command, str(out), *pending], env=os.environ | settings, check=False)
            done = torch.load(out)
            results |= done | {name: {"error": "its process ended"} for name in pending[len(done) :][:1]}
    return results


def measure_vk(scale: str, cases: list[Case]) -> Results:
    command = [sys.executable, "-W", "ignore", "-m", "torch_vk.bench.measure", "torch_vk", "vk", scale]
    results: Results = {}
    for mode, settings in FLOAT64_MODES.items():
        chosen = [case for case in cases if case.float64 == mode]
        results |= _measure(command, chosen, settings | {"TORCH_VK_FALLBACK": "error"})
    return results


def measure_peer(
    python: str, package: str, device: str, scale: str, cases: list[Case], **settings: str
) -> Results:
    return _measure(
        [python, "-W", "ignore", str(HERE / "detached.py"), package, device, scale], cases, settings
    )


def measure_startup() -> dict[str, float]:
    """The first process warms the caches."""
    # Not with -m, which would import torch_vk before the clock starts.
    command = [sys.executable, "-W", "ignore", "-c", (HERE / "startup.py").read_text()]
    runs = [map(float, subprocess.check_output(command).split()) for _ in range(6)]
    driver, rest = map(statistics.median, zip(*runs[1:], strict=True))
    return {"driver_seconds": driver, "other_seconds": rest}
