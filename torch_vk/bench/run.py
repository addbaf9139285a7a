"""Times vk beside the fastest other device present, checks the results, and prints a table."""

import json
import re
import sys
from pathlib import Path
from typing import Any

import torch

import torch_vk
from torch_vk.bench import table
from torch_vk.bench.cases import CASES, SIZES, Case, Sizes
from torch_vk.bench.peaks import find_peaks, probes_for, rate
from torch_vk.bench.peer import Peer, fastest_peer
from torch_vk.bench.processes import Results, measure_peer, measure_startup, measure_vk

EMULATED_MATMUL_TARGET = 30  # over vk's own float32, without cooperative matrices
STARTUP, STARTUP_TARGET = "start-up", 0.5  # seconds, the driver's start aside


def runnable(cases: list[Case], hardware: dict[str, Any]) -> list[Case]:
    """Says which cases are left out for want of something that could be installed."""
    if hints := [f"{case.name} (needs {' and '.join(case.lacks())})" for case in cases if case.lacks()]:
        print(f"Left out: {'; '.join(hints)}\n")
    return [case for case in cases if not case.lacks() and (case.float64 != "native" or hardware["has_fp64"])]


def judged(case: Case, result: dict[str, Any], peer: dict[str, Any]) -> dict[str, Any]:
    """A time counts only if the result is the peer's."""
    if "error" in result or "error" in peer:
        return {key: value for key, value in result.items() if key != "sample"}
    error = float((result["sample"] - peer["sample"]).norm() / peer["sample"].norm())
    if not error <= case.tolerance:
        return {"error": f"differs from the peer by {error:.1e}"}
    row = {"seconds": result["seconds"], "ratio": result["seconds"] / peer["seconds"]}
    if case.memory_target and result["peak_bytes"] and peer["peak_bytes"]:
        row["memory_ratio"] = result["peak_bytes"] / peer["peak_bytes"]
    return row


def measure_all(cases: list[Case], peer: Peer, scale: str, torchvulkan: str | None) -> dict[str, Results]:
    reference = measure_peer(sys.executable, "torch", peer.device, scale, cases)
    columns = {"vk": measure_vk(scale, cases), peer.label: reference}
    if torchvulkan:
        columns["torchvulkan"] = measure_peer(
            torchvulkan, "torchvulkan", "vulkan", scale, cases, TORCHVULKAN_STRICT="1"
        )
    return {
        column: {case.name: judged(case, own[case.name], reference[case.name]) for case in cases}
        for column, own in columns.items()
    }


def add_shares(cases: list[Case], results: Results, peaks: dict[str, float], sizes: Sizes) -> None:
    for case in cases:
        row = results[case.name]
        if case.demand and case.demand.resource in peaks and "seconds" in row:
            row["share"] = rate(case, row["seconds"], sizes) / peaks[case.demand.resource]


def print_notes(results: Results, peaks: dict[str, float], sources: list[str]) -> None:
    if rates := [f"{name} {table.describe_rate(name, peak)}" for name, peak in peaks.items()]:
        print(f"\nPeaks, measured on {' and '.join(sources)}: {', '.join(rates)}")
    doubles, floats = (results.get(name, {}) for name in ("emulated float64 matmul", "matmul float32"))
    if "seconds" in doubles and "seconds" in floats:
        ratio = doubles["seconds"] / floats["seconds"]
        print(f"\nEmulated float64 matmul over vk's float32: {ratio:.1f}, target {EMULATED_MATMUL_TARGET}")


def main(pattern: re.Pattern[str], out: Path | None, chart: bool, torchvulkan: str | None) -> int:
    matching = [case for case in CASES if pattern.search(case.name)]
    if not matching and not pattern.search(STARTUP):
        sys.exit(f"No row matches. The rows are: {'; '.join(case.name for case in CASES)}; {STARTUP}")
    if not torch_vk.vk.is_available():
        sys.exit("There is no Vulkan device. `python -m torch_vk` says why.")
    if out:
        out.mkdir(parents=True, exist_ok=True)

    hardware, peer = torch_vk.vk.get_device_capability(), fastest_peer()
    scale = "software" if hardware["type"] == "cpu" else "gpu"
    versions = f"torch-vk {torch_vk.__version__}, PyTorch {torch.__version__}"
    title = f"- vk: {hardware['name']}, {hardware['driver']}\n- {peer.label}: {peer.name}\n- {versions}"
    cases = runnable(matching, hardware)
    probes = probes_for(cases)
    cases = [case for case in CASES if case in cases or case in probes]
    columns = measure_all(cases, peer, scale, torchvulkan)
    startup = measure_startup() if pattern.search(STARTUP) else None
    sources = ["vk", peer.label] if peer.shares_hardware_with(hardware) else ["vk"]
    peaks = find_peaks(probes, [columns[it] for it in sources], SIZES[scale])
    add_shares(cases, columns["vk"], peaks, SIZES[scale])

    print(f"{title}; {scale} sizes")
    if cases:
        print(f"\n{table.markdown(cases, columns, peer.label)}")
    print_notes(columns["vk"], peaks, sources)
    if startup:
        own, driver = startup["other_seconds"], startup["driver_seconds"]
        print(f"\nStart-up: {own:.2f} s, target {STARTUP_TARGET}; and {driver:.2f} s for the driver")

    if out:
        rows = {
            case.name: {"target": case.target, "memory_target": case.memory_target}
            | {column: results[case.name] for column, results in columns.items()}
            for case in cases
        }
        record = {"vk": hardware, peer.label: peer.name, "torch": torch.__version__, "sizes": scale}
        record |= {"rows": rows, "peaks": peaks, "startup": startup}
        (out / "results.json").write_text(json.dumps(record, indent=2))
        if chart and cases:
            from torch_vk.bench.chart import draw

            others = {column: results for column, results in columns.items() if column != peer.label}
            draw(list(rows), others, peer.label, title, out / "results.png")
    return int(any("error" in row for row in columns["vk"].values()))
