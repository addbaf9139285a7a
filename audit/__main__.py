"""Compiles real work with real GPU drivers, prints its figures, and fails if one misses its limit."""

import argparse
import os
import re
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from audit import gaps, ggml, intel_loops, loops
from audit.figures import CASES
from audit.gauges import ON
from audit.ledger import STATISTICS, Trace
from audit.limits import EVERY_GPU, Case, Ggml
from audit.record import Traces, record
from audit.verdicts import judge

FOLDER = Path("build/audit").resolve()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m audit", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression that picks cases")
    parser.add_argument("--gpu", choices=EVERY_GPU, action="append", help="only the figures of this GPU")
    parser.add_argument("--kernels", action="store_true", help="describe each kernel and its loops")
    parser.add_argument("--strict", action="store_true", help="fail on the known gaps too")
    arguments = parser.parse_args()
    arguments.cases = [case for case in CASES if re.search(arguments.pattern, case.name)]
    arguments.gpus = [it for it in arguments.gpu or EVERY_GPU if any(c.runs_on(it) for c in arguments.cases)]
    if not arguments.gpus:
        parser.error("no case matches")
    return arguments


def describe_kernels(title: str, trace: Trace) -> None:
    print(f"{title}: {len(trace.launches)} launches in {trace.submits} submissions")
    for kernel in trace.kernels():
        groups = [size for launched, size in trace.launches if launched == kernel]
        numbers = ", ".join(f"{kernel.statistic(name)} {name}" for name in STATISTICS)
        print(
            f"  {len(groups)} x {statistics.median_low(groups)} workgroups; {numbers}; {kernel.seconds:.2f} s"
        )
        if kernel.spirv:
            print(f"  {kernel.spirv.with_suffix('.glsl')}")
        if "VGPRs" in kernel.statistics:
            print(f"  {kernel.machine_code}\n{loops.describe(loops.parse(kernel.machine_code.read_text()))}")
        if "Max dispatch width" in kernel.statistics:
            print(f"  {kernel.machine_code}\n  {intel_loops.describe(kernel.machine_code.read_text())}")
    print()


def print_figures(
    cases: list[Case], traces: dict[str, Traces], yardsticks: Traces, strict: bool
) -> list[str]:
    """Returns the names of those that fail."""
    print("| Case | Figure | GPU | Measured | Limit | Verdict |\n|---|---|---|--:|--:|---|")
    failures = []
    for case in cases:
        for figure in case.figures:
            if gpus := [gpu for gpu in figure.gpus if gpu in traces]:
                gap = gaps.reason_for(case.name, figure.name)
                verdict = judge(figure, [traces[gpu][case.name] for gpu in gpus], yardsticks, gap, strict)
                cells = [
                    case.name,
                    figure.name,
                    ", ".join(gpus),
                    verdict.measured,
                    verdict.limit,
                    verdict.outcome,
                ]
                print(f"| {' | '.join(cells)} |")
                if verdict.fails:
                    failures.append(f"{case.name}: {figure.name} {verdict.measured}; {verdict.outcome}")
    return failures


def main() -> int:
    arguments = parse_arguments()

    def record_on(gpu: str) -> Traces:
        names = [case.name for case in arguments.cases if case.runs_on(gpu)]
        print(f"Cases on {gpu}: {len(names)}", file=sys.stderr)
        return record("torch_vk", gpu, FOLDER / gpu, names)

    subprocess.run([ON, "rdna3", "/bin/true"], check=True)  # unpacks the drivers, once
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        traces = dict(zip(arguments.gpus, pool.map(record_on, arguments.gpus), strict=True))
    yardsticks: Traces = {}
    if any(isinstance(figure.limit, Ggml) for case in arguments.cases for figure in case.figures):
        yardsticks = record("ggml", "rdna3", FOLDER / "ggml", list(ggml.YARDSTICKS))

    if arguments.kernels:
        for source, own in (traces | {"ggml": yardsticks}).items():
            for name, trace in own.items():
                if isinstance(trace, Trace):
                    describe_kernels(f"{name} ({source})", trace)
    failures = print_figures(arguments.cases, traces, yardsticks, arguments.strict)
    print(f"\nFailures: {len(failures)}", *failures, sep="\n  ")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
