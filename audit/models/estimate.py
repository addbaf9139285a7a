"""Turns what waves issue into a launch's time, and adds the launches up."""

import dataclasses
import functools
import math
import statistics
from dataclasses import dataclass, field

import numpy as np

from audit.models.gpus import BARRIER_SECONDS, LINE, Gpu
from audit.models.kernels import Key, Launch
from audit.models.traces import Trace
from audit.models.wave import Counts, Wave


@dataclass(frozen=True)
class Estimate:
    seconds: float  # alone on the GPU
    share: float  # the seconds that it takes from others that run beside it
    busy: dict[str, float]  # the seconds of each resource
    counts: Counts  # of an average wave
    moved: float  # bytes
    waves: int
    resident: int  # waves that a SIMD has room for


def moved_bytes(sampled: list[Wave], typical: list[Wave], waves: int) -> float:
    """Each stretch of memory moves once, or as much of it as the waves touch."""
    total = statistics.mean(it.counts.scattered for it in typical) * waves
    for loads in (False, True):
        stretches = []
        for key in {key for wave in sampled for key in wave.reach if key[1] == loads}:
            if lines := set().union(*(wave.reach[key] for wave in sampled)):
                touched = statistics.mean(it.touched[key] for it in typical) * waves
                stretches.append([min(lines), max(lines) + 1, touched])
        merged: list[list[float]] = []
        for first, end, touched in sorted(stretches):
            if merged and first <= merged[-1][1]:
                merged[-1][1:] = max(end, merged[-1][1]), merged[-1][2] + touched
            else:
                merged.append([first, end, touched])
        total += LINE * sum(min(end - first, touched) for first, end, touched in merged)
    return total


def estimate(launch: Launch) -> Estimate:
    """The waves on a SIMD queue for its arithmetic, for workgroup memory, for the caches and for memory, and
    spend the rest of their time alone. Mean value analysis gives the time of one such set of waves."""
    kernel, gpu, groups = launch.kernel, launch.kernel.gpu, math.prod(launch.grid)
    follow = functools.cache(launch.follow)
    middle = int(0.618 * groups)
    sampled, typical = [follow(it) for it in (0, middle, groups - 1)], [follow(middle)]
    work = [it.counts.vector for it in sampled]
    if max(work) > 1.2 * min(work[:2]) and groups > 2:  # as under a causal mask
        spread = [groups * (2 * i + 1) // 32 for i in range(16)]
        typical = [
            follow(min(it & ~63 | 4 * i + i % 4 if groups > 64 else it, groups - 1))
            for i, it in enumerate(spread)
        ]
    counts = Counts(*np.mean([dataclasses.astuple(it.counts) for it in typical], 0))

    in_group = math.ceil(math.prod(kernel.sizes) / kernel.lanes)
    moved = moved_bytes(sampled + typical, typical, groups * in_group)
    on_simd = math.ceil(math.ceil(groups / gpu.units) * in_group / 2)  # the busiest one
    sharing = min(groups * in_group, 2)
    demands = {"arithmetic": counts.vector, "workgroup memory": sharing * counts.shared}
    demands |= {"caches": sharing * counts.cached, "memory": moved / gpu.bandwidth * gpu.hertz / on_simd}
    resident = int(kernel.statistics["Subgroups per SIMD"]) * 32 // kernel.lanes  # RADV counts waves of 32
    queues, rounds = dict.fromkeys(demands, 0.0), [0.0]
    for waves in range(1, resident + 1):
        stays = {name: it * (1 + queues[name]) for name, it in demands.items()}
        rounds.append(counts.alone + sum(stays.values()))
        queues = {name: it * waves / rounds[-1] for name, it in stays.items()}
    seconds = (on_simd // resident * rounds[-1] + rounds[on_simd % resident]) / gpu.hertz
    even = groups * in_group / (2 * gpu.units)
    busy = {name: it * even / gpu.hertz for name, it in demands.items()} | {"memory": moved / gpu.bandwidth}
    share = min(seconds, max(busy["memory"], even / resident * rounds[-1] / gpu.hertz))
    return Estimate(seconds, share, busy, counts, moved, groups * in_group, resident)


@dataclass
class Row:
    launch: Launch
    estimate: Estimate
    count: int = 0
    seconds: float = 0


@dataclass
class Total:
    seconds: float = 0
    multiply_adds: float = 0
    moved: float = 0
    rows: dict[Key, Row] = field(default_factory=dict)


def add_up(trace: Trace, gpu: Gpu, known: dict[Key, Estimate]) -> Total:
    total = Total()
    for stage in trace.stages:
        launches = [(it.key(), it) for it in stage if isinstance(it, Launch)]
        for key, launch in launches:
            if key not in known:
                with np.errstate(all="ignore"):
                    known[key] = estimate(launch)
        copied = sum(it for it in stage if isinstance(it, int))
        shares = sum(known[key].share for key, _ in launches)
        seconds = BARRIER_SECONDS + max([shares, *(known[key].seconds for key, _ in launches)])
        total.seconds += seconds + copied / gpu.bandwidth
        total.moved += copied
        for key, launch in launches:
            it, row = known[key], total.rows.setdefault(key, Row(launch, known[key]))
            row.count += 1
            row.seconds += seconds * it.share / shares
            total.multiply_adds += it.counts.multiply_adds * it.waves
            total.moved += it.moved
    return total
