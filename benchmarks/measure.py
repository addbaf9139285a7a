"""Times cases on one device, in a process of its own, and saves the times and a sample of each result."""

import importlib
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import torch
from cases import CASES, GPU_SIZES, SOFTWARE_SIZES, Case, Sizes

SECONDS_PER_CASE, LEAST_RUNS = 1.0, 5


def measure(case: Case, device: str, sizes: Sizes) -> dict[str, Any]:
    module = torch.get_device_module(torch.device(device).type)
    counts_memory = hasattr(module, "reset_peak_memory_stats")
    if counts_memory:
        module.reset_peak_memory_stats()
    work = case.prepare(device, sizes)
    first = work().cpu().flatten()
    times: list[float] = []
    deadline = time.perf_counter() + SECONDS_PER_CASE
    while len(times) <= LEAST_RUNS or time.perf_counter() < deadline:
        module.synchronize()
        start = time.perf_counter()
        work()
        if not case.host_only:
            module.synchronize()
        times.append(time.perf_counter() - start)
    return {
        "seconds": statistics.median(times[1:]) / case.calls,
        "peak_bytes": module.max_memory_allocated() if counts_memory else None,
        "sample": first[:: max(first.numel() // 100_003, 1) | 1].double(),
    }


def main(package: str, device: str, scale: str, out: str, *names: str) -> None:
    # The C51 example imports torch_vk, but a process can have only one such backend.
    sys.modules["torch_vk"] = importlib.import_module(package)
    torch.backends.cudnn.allow_tf32 = False
    results = {}
    for case in (case for case in CASES if case.name in names):
        try:
            results[case.name] = measure(case, device, GPU_SIZES if scale == "gpu" else SOFTWARE_SIZES)
        except (RuntimeError, TypeError) as error:
            results[case.name] = {"error": str(error).splitlines()[0]}
        torch.save(results, Path(out))


if __name__ == "__main__":
    main(*sys.argv[1:])
