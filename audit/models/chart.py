"""Whole models' estimated times as a bar chart."""

from pathlib import Path

import matplotlib.pyplot as plt


def draw(ratios: dict[str, float], path: Path) -> None:
    figure, axes = plt.subplots(figsize=(8, 1.1 + 0.22 * len(ratios)), layout="constrained")
    axes.bar_label(axes.barh(list(ratios), list(ratios.values())), fmt="%.2f", padding=2)
    axes.axvline(1, color="black", linewidth=1)
    axes.margins(x=0.08, y=0.02)
    axes.invert_yaxis()
    axes.set(xlabel="Time over what the GPU's peak rates allow (lower is faster)")
    figure.suptitle("Estimated for an RX 7900 XTX from its driver's machine code. Not measured.", fontsize=11)
    figure.savefig(path, dpi=90)
