"""Compares every OpInfo entry on "vk" with the CPU. A crash or a hang costs one entry."""

import argparse
import json
import os
import re
import sys
from pathlib import Path

from conformance import gaps, report
from conformance.entries import ENTRIES, dtypes_of
from conformance.worker import outcomes


def parse_arguments():
    parser = argparse.ArgumentParser(prog="conformance", description=__doc__)
    parser.add_argument("pattern", nargs="?", default=".*", help="a regular expression for whole entry names")
    parser.add_argument("--dtypes", default="", help="such as float32,int64 (default: all twelve)")
    parser.add_argument("--shard", default="1/1", help="K/N runs one Nth of the (entry, dtype) pairs")
    parser.add_argument("--samples", type=int, default=1000, help="the most samples of each entry")
    parser.add_argument(
        "--as-if-large", action="store_true", help="run the kernels that large tensors get on a GPU"
    )
    parser.add_argument(
        "--compiled", action="store_true", help="run values and gradients through torch.compile"
    )
    parser.add_argument("--results", type=Path, help="a file that collects results; a run resumes from it")
    parser.add_argument("--retry", action="store_true", help="run again what has not yet run on the device")
    parser.add_argument("--report", type=Path, help="write the table of operators to this page")
    return parser.parse_args()


def selected(arguments):
    """Shards are dealt in the order of names, so that each reaches every family."""
    part, parts = map(int, arguments.shard.split("/"))
    pairs = [
        (name, str(dtype).removeprefix("torch."))
        for name in sorted(ENTRIES)
        for dtype in dtypes_of(ENTRIES[name])
    ]
    for name, dtype in pairs[part - 1 :: parts]:
        wanted = not arguments.dtypes or dtype in arguments.dtypes.split(",")
        if wanted and re.fullmatch(arguments.pattern, name):
            yield name, dtype


def main():
    arguments = parse_arguments()
    pairs = list(selected(arguments))
    log = arguments.results or Path(os.devnull)
    with log.open("a+") as file:
        file.seek(0)
        results = {(name, dtype): (status, detail) for name, dtype, status, detail in map(json.loads, file)}
        done = {pair for pair, (status, _) in results.items() if status == "device" or not arguments.retry}
        pending = [pair for pair in pairs if pair not in done]
        for pair, outcome in outcomes(pending, arguments.samples, arguments.as_if_large, arguments.compiled):
            results[pair] = outcome
            print(json.dumps([*pair, *outcome]), file=file, flush=True)
            if outcome[0] != "device" and not gaps.is_known(*pair):
                print(outcome[0].upper(), *pair, outcome[1], flush=True)

    surprises = [pair for pair in pairs if (results[pair][0] == "failed") != gaps.is_known(*pair)]
    for pair in surprises:
        if gaps.is_known(*pair):
            print("AGREES NOW, so remove it from the known gaps:", *pair)
    print(report.summary({pair: results[pair] for pair in pairs}))
    if arguments.report:
        arguments.report.write_text(report.page(results))
    print(f"{len(pairs) - len(surprises)} passed, {len(surprises)} failed")
    return 1 if surprises or not pairs else 0


if __name__ == "__main__":
    sys.exit(main())
