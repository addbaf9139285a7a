"""Estimates whole models for a real GPU from its driver's machine code, and fails if one misses its goal."""

import argparse
import dataclasses
import math
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from audit.models import beside_ggml, chart, report
from audit.models.estimate import Estimate, Total, add_up
from audit.models.gpus import GPUS
from audit.models.kernels import Key
from audit.models.record import record
from audit.models.traces import Trace, read_traces
from audit.models.workloads import MODELS, WORKLOADS


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m audit.models", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression that picks workloads")
    parser.add_argument("--launches", action="store_true", help="list the time by operator, and by launch")
    parser.add_argument("--strict", action="store_true", help="fail on the known gaps too")
    parser.add_argument("--out", type=Path, default=Path("build/audit/models"), help="receives the kernels")
    parser.add_argument("--chart", type=Path, help="receives a chart of the models in half precision")
    arguments = parser.parse_args()
    every = WORKLOADS + beside_ggml.OURS
    names = {
        name for it in every if re.search(arguments.pattern, it.name) for name in (it.name, it.yardstick)
    }
    arguments.chosen = {it.name: it for it in every if it.name in names}
    if not arguments.chosen:
        parser.error("no workload matches")
    return arguments


def estimates(library: str, gpu: str, out: Path, names: list[str]) -> Iterator[tuple[Trace, Total]]:
    if not names:
        return
    folder = out.resolve() / f"{library}-{gpu}"
    record(library, gpu, folder, names)
    known: dict[Key, Estimate] = {}
    for trace in read_traces(folder, GPUS[gpu]):
        yield trace, add_up(trace, GPUS[gpu], known)


def main() -> int:
    arguments = parse_arguments()
    chosen, failures = arguments.chosen, set(arguments.chosen)
    compared = [name for name in chosen if name in beside_ggml.THEIRS]
    ggml = {trace.name: total.seconds for trace, total in estimates("ggml", "rdna3", arguments.out, compared)}
    report.print_header()
    ratios = {}
    for gpu in GPUS:
        own = [it for it in chosen.values() if it.gpu == gpu]
        twins = [it.in_eager_mode().name for it in own if it.compiled]
        seconds = {}
        for trace, total in estimates("torch_vk", gpu, arguments.out, [*twins, *(it.name for it in own)]):
            seconds[trace.name] = total.seconds
            if trace.name in twins:
                continue
            workload = chosen[trace.name]
            if workload in MODELS and gpu == "rdna3" and workload.dtype.itemsize == 2:
                ratios[trace.name] = total.seconds / trace.ideal
            if workload.target == math.inf:
                workload = dataclasses.replace(workload, target=ggml.get(trace.name, 0) / trace.ideal)
            if workload.yardstick:
                workload = dataclasses.replace(
                    workload, target=workload.target * seconds.get(workload.yardstick, 0) / trace.ideal
                )
            outcome, fails = report.verdict_on(workload, trace, total, arguments.strict)
            if trace.name in ggml:
                outcome += f"; ggml's ratio is {ggml[trace.name] / trace.ideal:.2f}"
            if workload.compiled:
                share = total.seconds / seconds.get(workload.in_eager_mode().name, math.nan)
                outcome, fails = f"{outcome}; {share:.2f} of eager mode's time", fails or not share <= 1
            report.print_row(workload, trace, total, outcome)
            if arguments.launches:
                report.print_operators(total)
                report.print_launches(total)
            if not fails:
                failures.remove(trace.name)
    if arguments.chart:
        chart.draw(ratios, arguments.chart)
    print(f"\nFailed, or did not run: {len(failures)} of {len(chosen)}", *sorted(failures), sep="\n  ")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
