"""Times the benchmark's rows under Dynamo alone and compiled, and fails where compiling costs over 10%."""

import argparse
import re
import sys
from functools import partial

import torch

from torch_vk import vk
from torch_vk.bench.cases import CASES, SIZES, Case, Sizes, Work, gpt2_step, resnet_step
from torch_vk.bench.measure import seconds_of

LEAST_TURNS, SECONDS_A_ROW = 15, 3.0
LEAST_SECONDS_A_CALL, MOST_RATIO = 1e-3, 1.1
# As users do, these compile the model and leave the optimizer alone.
TRAINING = {gpt2_step, resnet_step}


def both_forms(case: Case, sizes: Sizes) -> tuple[Work, Work]:
    eager = case.prepare("vk", sizes)
    if case.prepare in TRAINING:
        return eager, partial(case.prepare, compiles=True)("vk", sizes)
    # A call through Dynamo has a cost of its own, which no backend can avoid.
    return torch.compile(lambda: eager(), backend="eager"), torch.compile(lambda: eager())


def best_seconds(forms: tuple[Work, Work]) -> list[float]:
    """In turns, so that a busy machine slows both alike. A short row needs many to find its best time."""

    def turn() -> list[float]:
        return [seconds_of(form, vk.synchronize) for form in forms]

    turn()  # compiles
    turns: list[list[float]] = []
    while len(turns) < LEAST_TURNS or sum(map(sum, turns)) < SECONDS_A_ROW:
        turns.append(turn())
    return [min(times) for times in zip(*turns, strict=True)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the rows")
    pattern = parser.parse_args().pattern
    hardware = vk.get_device_capability()
    sizes = SIZES["software" if hardware["type"] == "cpu" else "gpu"]
    doubles = "emulated" if "float64" in hardware["emulated"] else "native"
    slower = []
    print("| Work | Unfused, ms | Compiled, ms | Ratio |\n|---|--:|--:|--:|")
    for case in CASES:
        if not re.search(pattern, case.name) or re.search("compiled|replayed", case.name):
            continue
        if case.calls > 1 or case.float64 not in ("", doubles):
            continue
        torch.compiler.reset()
        eager, compiled = best_seconds(both_forms(case, sizes))
        print(
            f"| {case.name} | {1e3 * eager:.2f} | {1e3 * compiled:.2f} | {compiled / eager:.2f} |", flush=True
        )
        if eager > LEAST_SECONDS_A_CALL and compiled > MOST_RATIO * eager:
            slower.append(case.name)
    print(f"\nSlower compiled: {'; '.join(slower) or 'none'}")
    return int(bool(slower))


if __name__ == "__main__":
    sys.exit(main())
