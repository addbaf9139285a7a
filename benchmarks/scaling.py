"""Finds operators whose cost grows faster than their job.

Each size of each case grows tenfold in turn. A line is printed where time or peak memory, forward or
backward, grows more than three times as fast as on the CPU. The exit status is 1 if there is one.
"""

import argparse
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import torch
from scaling_cases import CASES, Case
from torch.profiler import ProfilerActivity, profile

from torch_vk import vk

GROWTH = 10
MOST_RATIO = 3
REPEATS = 3


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_bytes: int  # with the arguments
    data_bytes: int  # of the arguments and the result


def seconds_of(run: Callable[[], object], device: str) -> float:
    # Where the host does the work, its processor time is the steadier clock.
    on_host = device == "cpu" or vk.get_device_properties().type == "cpu"
    clock = time.process_time if on_host else time.perf_counter
    vk.synchronize()
    start = clock()
    run()
    vk.synchronize()
    return clock() - start


def peak_bytes_of(run: Callable[[], object], device: str) -> int:
    if device == "vk":
        vk.reset_peak_memory_stats()
        before = vk.memory_allocated()
        run()
        return int(vk.max_memory_allocated() - before)
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        run()
    events = [it for it in profiler.profiler.kineto_results.events() if it.name() == "[memory]"]
    changes = torch.tensor([0, *(it.nbytes() for it in sorted(events, key=lambda it: it.start_ns()))])
    return int(changes.cumsum(0).max())


def measure(case: Case, sizes: dict[str, int], device: str) -> dict[str, Cost]:
    torch.manual_seed(0)
    function, *given = case.make(**sizes)
    arguments = [it.to(device).requires_grad_(it.is_floating_point() and case.has_gradient) for it in given]
    passes: dict[str, Callable[[], object]] = {"forward": partial(function, *arguments)}
    result = function(*arguments)
    if result.requires_grad:
        leaves = [it for it in arguments if it.requires_grad]
        weights = torch.ones_like(result)
        passes["backward"] = partial(torch.autograd.grad, result, leaves, weights, retain_graph=True)
    held = sum(it.nbytes for it in arguments)
    costs = {}
    for name, run in passes.items():
        peak = peak_bytes_of(run, device)  # which also compiles the kernels
        seconds = min(seconds_of(run, device) for _ in range(REPEATS))
        costs[name] = Cost(max(seconds, 1e-6), held + peak, held + result.nbytes)
    return costs


def findings(case: Case, sizes: dict[str, int]) -> Iterator[str]:
    bases = [measure(case, sizes, device) for device in ("vk", "cpu")]
    for grown in sizes:
        larger = {**sizes, grown: sizes[grown] * GROWTH}
        ends = [measure(case, larger, device) for device in ("vk", "cpu")]
        for direction in bases[0]:
            growths = [
                {field: value / vars(base[direction])[field] for field, value in vars(end[direction]).items()}
                for base, end in zip(bases, ends, strict=True)
            ]
            for field in ("seconds", "peak_bytes"):
                own, peer = (growth[field] for growth in growths)
                # The CPU's fixed costs can hide its growth, but no device escapes that of the data.
                if own > MOST_RATIO * max(peer, growths[1]["data_bytes"], 1):
                    yield f"{direction} {field} grow {own:.1f} times with {grown}, and {peer:.1f} on the CPU"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="run only the cases whose names hold one of these")
    names = parser.parse_args().names
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    chosen = [case for case in CASES if not names or any(name in case.name for name in names)]
    found = 0
    for case in chosen:
        for sizes in case.shapes:
            for finding in findings(case, sizes):
                print(f"{case.name} {sizes}: {finding}", flush=True)
                found += 1
    print(f"{len(chosen)} cases, {found} findings")
    return int(found > 0 or not chosen)


if __name__ == "__main__":
    sys.exit(main())
