"""The results as Markdown."""

from typing import Any

from torch_vk.bench.cases import Case
from torch_vk.bench.processes import Results


def describe_rate(resource: str, rate: float) -> str:
    if resource == "bandwidth":
        return f"{rate / 1e9:.1f} GB/s"
    return f"{rate / 1e12:.1f} TFLOP/s" if rate >= 1e12 else f"{rate / 1e9:.1f} GFLOP/s"


def _time(case: Case, result: dict[str, Any]) -> str:
    if "error" in result:
        return result["error"][:50].replace("|", "/")
    seconds = result["seconds"]
    text = f"{seconds * 1e3:.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.2f} us"
    return f"{text}, {1 / seconds:.1f} {case.unit}/s" if case.unit else text


def _share(case: Case, result: dict[str, Any]) -> str:
    if not case.demand or "share" not in result:
        return ""
    return f"{result['share']:.0%} of {case.demand.resource}"


def markdown(cases: list[Case], columns: dict[str, Results], peer: str) -> str:
    lines = [["Work", *columns, f"vk over {peer}", "Target against CUDA", "vk's share of the peak"]]
    lines.append(["---"] * len(lines[0]))
    for case in cases:
        own = columns["vk"][case.name]
        times = [_time(case, results[case.name]) for results in columns.values()]
        ratios = ", memory ".join(f"{own[key]:.2f}" for key in ("ratio", "memory_ratio") if key in own)
        targets = ", memory ".join(str(it) for it in (case.target, case.memory_target) if it)
        lines.append([case.name, *times, ratios, targets, _share(case, own)])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
