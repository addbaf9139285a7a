"""Times cases on one device, in a process of its own, and saves the times and a sample of each result."""

import faulthandler
import importlib
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from torch_vk.bench.cases import CASES, SIZES, Case, Sizes, Work

SECONDS_PER_CASE, LEAST_RUNS = 1.0, 5
# At a GPU's sizes, a CPU without float16 arithmetic takes minutes for one product.
SECONDS_FOR_ONE_CPU_RUN = 5.0
# Its spectra can take longer than all other rows together.
SECONDS_FOR_A_TORCHVULKAN_ROW = 60


def seconds_of(work: Work, synchronize: Callable[[], None], host_only: bool = False) -> float:
    start = time.perf_counter()
    result = work()  # held, because the work for a dropped result may be skipped
    queued = time.perf_counter()
    synchronize()
    done = time.perf_counter()
    del result
    return (queued if host_only else done) - start


def median_seconds(work: Work, synchronize: Callable[[], None], host_only: bool) -> float:
    times: list[float] = []
    deadline = time.perf_counter() + SECONDS_PER_CASE
    while len(times) <= LEAST_RUNS or time.perf_counter() < deadline:
        times.append(seconds_of(work, synchronize, host_only))
    return statistics.median(times[1:])


def measure(case: Case, device: str, sizes: Sizes) -> dict[str, Any]:
    module = torch.get_device_module(torch.device(device).type)
    counts_memory = hasattr(module, "reset_peak_memory_stats")
    if counts_memory:
        module.reset_peak_memory_stats()
    work = case.prepare(device, sizes)
    start = time.perf_counter()
    first = work().cpu().flatten()
    seconds = time.perf_counter() - start
    if device != "cpu" or seconds < SECONDS_FOR_ONE_CPU_RUN:
        seconds = median_seconds(work, module.synchronize, case.host_only)
    return {
        "seconds": seconds / case.calls,
        "peak_bytes": module.max_memory_allocated() if counts_memory else None,
        "sample": first[:: max(first.numel() // 100_003, 1) | 1].double(),
    }


def main(package: str, device: str, scale: str, out: str, *names: str) -> None:
    importlib.import_module(package)
    torch.backends.cudnn.allow_tf32 = False
    results = {}
    for case in (case for case in CASES if case.name in names):
        print(f"{device}: {case.name}", file=sys.stderr, flush=True)
        if package == "torchvulkan":
            faulthandler.dump_traceback_later(SECONDS_FOR_A_TORCHVULKAN_ROW, exit=True)
        try:
            results[case.name] = measure(case, device, SIZES[scale])
        except (RuntimeError, TypeError) as error:
            results[case.name] = {"error": str(error).splitlines()[0]}
        torch.save(results, Path(out))


if __name__ == "__main__":
    main(*sys.argv[1:])
