"""The most bandwidth and arithmetic that the hardware was seen to give."""

from torch_vk.bench.cases import CASES, Case, Sizes
from torch_vk.bench.processes import Results

# The rows that do little but use one resource.
PROBES = ("copy", "sum", "matmul float32", "matmul float16", "native float64 matmul")


def probes_for(cases: list[Case]) -> list[Case]:
    resources = {case.demand.resource for case in cases if case.demand}
    return [it for it in CASES if it.name in PROBES and it.demand and it.demand.resource in resources]


def rate(case: Case, seconds: float, sizes: Sizes) -> float:
    assert case.demand
    return case.demand.amount(sizes) / seconds


def find_peaks(probes: list[Case], backends: list[Results], sizes: Sizes) -> dict[str, float]:
    """`backends` are those that run on vk's hardware."""
    peaks: dict[str, float] = {}
    for case in probes:
        for results in backends:
            if case.demand and (seconds := results[case.name].get("seconds")):
                resource = case.demand.resource
                peaks[resource] = max(peaks.get(resource, 0), rate(case, seconds, sizes))
    return peaks
