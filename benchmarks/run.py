"""Times vk beside the fastest other device present, checks the results, and writes JSON and a chart."""

import argparse
import json
import math
import os
import platform
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import torch
from cases import CASES, Case

import torch_vk  # noqa: F401

Results = dict[str, dict[str, Any]]

HERE = Path(__file__).parent
EMULATED_MATMUL_TARGET = 30  # over vk's own float32, without cooperative matrices
STARTUP_TARGET = 0.5  # seconds, the driver's start aside

# Both need the device started anew, so each set of rows runs in its own process.
FLOAT64_MODES = {"": {}, "native": {"TORCH_VK_SELF_CHECK": "0"}, "emulated": {"TORCH_VK_DISABLE": "float64"}}


def fastest_other_device() -> tuple[str, str]:
    for name in ("cuda", "xpu"):
        if (module := torch.get_device_module(name)).is_available():
            return name, module.get_device_name()
    if torch.mps.is_available():
        return "mps", platform.machine()
    return "cpu", f"{platform.machine()}, {torch.get_num_threads()} threads"


def measure(
    python: str, package: str, device: str, scale: str, cases: list[Case], **settings: str
) -> Results:
    """A crash costs one case."""
    results: Results = {}
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "results.pt")
        command = [python, "-W", "ignore", str(HERE / "measure.py"), package, device, scale, str(out)]
        while pending := [case.name for case in cases if case.name not in results]:
            torch.save({}, out)
            subprocess.run([*command, *pending], env=os.environ | settings, check=False)
            done = torch.load(out)
            results |= done | {name: {"error": "its process ended"} for name in pending[len(done) :][:1]}
    return results


def measure_startup() -> dict[str, float]:
    """The first process warms the caches."""
    command = [sys.executable, "-W", "ignore", str(HERE / "startup.py")]
    runs = [map(float, subprocess.check_output(command).split()) for _ in range(6)]
    driver, rest = map(statistics.median, zip(*runs[1:], strict=True))
    return {"driver_seconds": driver, "other_seconds": rest, "target_seconds": STARTUP_TARGET}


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


def cell(result: dict[str, Any]) -> str:
    if "error" in result:
        return result["error"][:50]
    seconds = result["seconds"]
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.2f} µs"


def print_table(rows: Results, columns: list[str]) -> None:
    print(f"| Work | {' | '.join(columns)} | vk over {columns[1]} | Target against CUDA |")
    print("|---" * (len(columns) + 3) + "|")
    for name, row in rows.items():
        ratios = ", memory ".join(
            f"{row['vk'][key]:.2f}" for key in ("ratio", "memory_ratio") if key in row["vk"]
        )
        targets = ", memory ".join(str(row[key]) for key in ("target", "memory_target") if row[key])
        print(f"| {name} | {' | '.join(cell(row[column]) for column in columns)} | {ratios} | {targets} |")


def draw(rows: Results, backends: list[str], peer: str, title: str, path: Path) -> None:
    figure, axes = plt.subplots(figsize=(8, 1.4 + 0.17 * len(rows) * len(backends)), layout="constrained")
    thickness = 0.84 / len(backends)
    for order, backend in enumerate(backends):
        ratios = [row[backend].get("ratio", math.nan) for row in rows.values()]
        places = [line + (order + 0.5) * thickness - 0.42 for line in range(len(rows))]
        bars = axes.barh(places, ratios, thickness, log=True, label=backend)
        axes.bar_label(bars, fmt="%.3g", padding=2, fontsize=7)
    axes.set_yticks(range(len(rows)), list(rows))
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.legend(loc="upper right")
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xlabel=f"Time over {peer}'s (lower is faster; no bar: an error or another result)")
    figure.suptitle(title, fontsize=10)
    figure.savefig(path, dpi=90)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression that picks rows")
    parser.add_argument("--out", type=Path, default=Path("build/bench"))
    parser.add_argument("--torchvulkan", metavar="PYTHON", help="of an environment with that second peer")
    arguments = parser.parse_args()

    hardware = torch.vk.get_device_capability()
    scale = "software" if hardware["type"] == "cpu" else "gpu"
    peer, peer_name = fastest_other_device()
    title = f"vk: {hardware['name']}, {hardware['driver']}\n{peer}: {peer_name}; PyTorch {torch.__version__}"
    print(f"{title}; {scale} sizes\n", flush=True)

    cases = [case for case in CASES if re.search(arguments.pattern, case.name)]
    cases = [case for case in cases if case.float64 != "native" or hardware["has_fp64"]]
    results: dict[str, Results] = {"vk": {}, peer: measure(sys.executable, "torch", peer, scale, cases)}
    for mode, settings in FLOAT64_MODES.items():
        if chosen := [case for case in cases if case.float64 == mode]:
            results["vk"] |= measure(
                sys.executable, "torch_vk", "vk", scale, chosen, TORCH_VK_FALLBACK="error", **settings
            )
    if arguments.torchvulkan:
        results["torchvulkan"] = measure(
            arguments.torchvulkan, "torchvulkan", "vulkan", scale, cases, TORCHVULKAN_STRICT="1"
        )

    rows: Results = {}
    for case in cases:
        rows[case.name] = {"target": case.target, "memory_target": case.memory_target}
        for column, own in results.items():
            rows[case.name][column] = judged(case, own[case.name], results[peer][case.name])
    print_table(rows, list(results))
    doubles, floats = (results["vk"].get(name, {}) for name in ("emulated float64 matmul", "matmul float32"))
    if "seconds" in doubles and "seconds" in floats:
        ratio = doubles["seconds"] / floats["seconds"]
        print(f"\nEmulated float64 matmul over vk's float32: {ratio:.1f}, target {EMULATED_MATMUL_TARGET}")
    startup = measure_startup()
    print("\nStart-up:", ", ".join(f"{name} {seconds:.3f}" for name, seconds in startup.items()))
    arguments.out.mkdir(parents=True, exist_ok=True)
    record = {"vk": hardware, peer: peer_name, "torch": torch.__version__, "sizes": scale, "rows": rows}
    (arguments.out / "results.json").write_text(json.dumps(record | {"startup": startup}, indent=2))
    draw(rows, [name for name in results if name != peer], peer, title, arguments.out / "results.png")
    return any("error" in row["vk"] for row in rows.values())


if __name__ == "__main__":
    sys.exit(main())
