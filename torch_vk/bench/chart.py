"""The results as a bar chart. Only this needs matplotlib."""

import math
from pathlib import Path

import matplotlib.pyplot as plt

from torch_vk.bench.processes import Results


def draw(names: list[str], backends: dict[str, Results], peer: str, title: str, path: Path) -> None:
    figure, axes = plt.subplots(figsize=(8, 1.4 + 0.17 * len(names) * len(backends)), layout="constrained")
    thickness = 0.84 / len(backends)
    for order, (backend, results) in enumerate(backends.items()):
        ratios = [results[name].get("ratio", math.nan) for name in names]
        places = [line + (order + 0.5) * thickness - 0.42 for line in range(len(names))]
        bars = axes.barh(places, ratios, thickness, log=True, label=backend)
        axes.bar_label(bars, fmt="%.3g", padding=2, fontsize=7)
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.legend(loc="upper right")
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xlabel=f"Time over {peer}'s (lower is faster; no bar: an error or another result)")
    figure.suptitle(title, fontsize=10)
    figure.savefig(path, dpi=90)
