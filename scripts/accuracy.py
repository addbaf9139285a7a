"""Measures each function's worst error against mpmath, and rewrites the tables in docs/accuracy.md.

The default driver must have float64, as lavapipe has. Exits with 1 if an error exceeds its bound.
"""

import argparse
import multiprocessing
import os
import re
import sys
import warnings
from pathlib import Path

import torch

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "tests"))

from accuracy_cases import CASES, ELEMENTARY, SPECIAL, Trial  # noqa: E402

PAGE = ROOT / "docs" / "accuracy.md"

# The worst error and its bound, by function and dtype.
Errors = dict[tuple[str, torch.dtype], tuple[float, float]]


def measure(environment: dict[str, str], trials: list[Trial]) -> Errors:
    """Runs in a process of its own, because a process chooses its driver once."""
    os.environ.update(environment, TORCH_VK_FALLBACK="error")
    warnings.filterwarnings("ignore", "vk: no GPU")
    import torch_vk  # noqa: F401

    emulated = "float64" in torch.vk.get_device_capability()["emulated"]
    if emulated == ("TORCH_VK_SELF_CHECK" in environment):
        raise RuntimeError(f"float64 is {'' if emulated else 'not '}emulated with {environment}")
    return {
        (trial.name, trial.dtype): (trial.worst("vk")[0], CASES[trial.name].bound(trial.dtype, emulated))
        for trial in trials
    }


def table(names: list[str], columns: dict[str, tuple[Errors, torch.dtype]]) -> str:
    rows = [["Function", *columns], ["---"] + ["--:"] * len(columns)]
    rows += [
        [f"`{name}`", *(f"{errors[name, dtype][0]:.2f}" for errors, dtype in columns.values())]
        for name in names
    ]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("swiftshader", type=Path, help="the path of vk_swiftshader_icd.json")
    parser.add_argument(
        "--count", type=int, default=4000, help="samples in each region; a twentieth for torch.special"
    )
    options = parser.parse_args()

    counts = dict.fromkeys(ELEMENTARY, options.count) | dict.fromkeys(SPECIAL, options.count // 20)
    wide, narrow = (
        [Trial(name, dtype, counts[name]) for name in CASES] for dtype in (torch.float64, torch.float32)
    )
    runs = [
        ({"TORCH_VK_DISABLE": "float64"}, wide + narrow),
        ({"TORCH_VK_SELF_CHECK": "0"}, wide),
        ({"VK_DRIVER_FILES": str(options.swiftshader)}, wide + narrow),
    ]
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        emulated, native, swiftshader = results = pool.starmap(measure, runs, chunksize=1)

    columns = {
        "float64, emulated": (emulated, torch.float64),
        "float64, native": (native, torch.float64),
        "float64, SwiftShader": (swiftshader, torch.float64),
        "float32": (emulated, torch.float32),
        "float32, SwiftShader": (swiftshader, torch.float32),
    }
    tables = [table(list(names), columns) for names in (ELEMENTARY, SPECIAL)]
    PAGE.write_text(
        re.sub(r"^\| Function .*\n(\|.*\n)*", lambda _: tables.pop(0), PAGE.read_text(), flags=re.M)
    )
    misses = [
        f"{key}: {error:.2f} ulp"
        for errors in results
        for key, (error, bound) in errors.items()
        if error > bound
    ]
    if misses:
        sys.exit("Beyond the bound:\n" + "\n".join(misses))


if __name__ == "__main__":
    main()
