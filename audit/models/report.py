"""Prints estimates, and holds them against their goals."""

import collections
import math

from audit import gaps
from audit.models.estimate import Total
from audit.models.traces import Trace
from audit.models.workloads import Workload

NAME_WIDTH = 60
LEAST_FOUND = 0.9  # of the multiply-adds; fewer mean that the machine code was misread


def print_launches(total: Total) -> None:
    """The time is that of all launches of a kind. The percentages say how busy each resource is."""
    print(
        "      µs times groups threads VGPRs   LDS scratch waves units      MB  GMAC"
        "   ALU   LDS (conflicts) caches memory"
    )
    for row in sorted(total.rows.values(), key=lambda row: -row.seconds):
        launch, it, count, seconds = row.launch, row.estimate, row.count, row.seconds
        kernel, numbers = launch.kernel, launch.kernel.statistics
        code = kernel.path.read_text()
        units = next((it for it in ("wmma", "dot", "pk_") if f"v_{it}" in code), "-")
        alu, shared, caches, memory = (each / it.seconds for each in it.busy.values())
        print(
            f"{1e6 * seconds:8.0f} {count:5} {math.prod(launch.grid):6} {math.prod(kernel.sizes):7}"
            f" {numbers['VGPRs']:5.0f} {numbers['LDS size']:5.0f} {numbers['Scratch size']:7.0f}"
            f" {it.resident:5} {units:>5} {it.moved / 1e6:7.1f}"
            f" {it.counts.multiply_adds * it.waves / 1e9:5.1f} {alu:5.0%} {shared:5.0%}"
            f" {it.counts.conflicts / max(it.counts.shared, 1):11.0%} {caches:6.0%} {memory:6.0%}"
            f"  {kernel.name} isa/{kernel.path.name}"
        )


def print_operators(total: Total) -> None:
    seconds: dict[str, float] = collections.defaultdict(float)
    for row in total.rows.values():
        seconds[row.launch.kernel.name.rpartition("-")[0]] += row.seconds
    for name in sorted(seconds, key=lambda name: -seconds[name]):
        print(f"{1e6 * seconds[name]:8.0f} µs  {name}")


def print_header() -> None:
    titles = ["launches", "barriers", "MB moved", "MiB held", "ms", "ideal ms", "ratio", "target"]
    print(" " * NAME_WIDTH, *(it.rjust(8) for it in titles), flush=True)


def verdict_on(workload: Workload, trace: Trace, total: Total, strict: bool) -> tuple[str, bool]:
    """The outcome, and whether it fails the run. A known gap excuses only its own figure."""
    if total.multiply_adds < LEAST_FOUND * trace.multiply_adds:
        return "FAILED: too few multiply-adds were found", True
    misses = {
        "time": total.seconds > workload.target * trace.ideal,
        "memory": trace.megabytes > workload.megabytes,
    }
    outcomes, fails = [], False
    for figure, missed in misses.items():
        gap = gaps.reason_for(workload.name, figure)
        if missed:
            outcomes.append(f"{figure} missed, as known: {gap}" if gap else f"{figure} MISSED")
            fails |= strict or not gap
        elif gap:
            outcomes.append(f"{figure} MET: remove it from audit/gaps.py")
            fails = True
    return "; ".join(outcomes) or "met", fails


def print_row(workload: Workload, trace: Trace, total: Total, outcome: str) -> None:
    launches = sum(row.count for row in total.rows.values())
    print(
        f"{workload.name:{NAME_WIDTH}} {launches:8} {len(trace.stages):8}"
        f" {total.moved / 1e6:8.0f} {trace.megabytes:8.0f} {1e3 * total.seconds:8.2f}"
        f" {1e3 * trace.ideal:8.2f} {total.seconds / trace.ideal:8.2f} {workload.target:8.2f}  {outcome}",
        flush=True,
    )
