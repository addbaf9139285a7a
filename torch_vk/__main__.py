"""`python -m torch_vk` reports on this machine. Its commands are run, check, tune and bench."""

import argparse
import importlib.util
import json
import re
import runpy
import shutil
import sys
from pathlib import Path

from torch_vk import redirect
from torch_vk.check import report
from torch_vk.check.cases import GROUPS


def regular_expression(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m torch_vk",
        description="Lists the Vulkan devices and checks each against the CPU. "
        "The exit status is 1 if there is none, or if one fails.",
    )
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    commands = parser.add_subparsers(dest="command")
    run = commands.add_parser(
        "run",
        help='run a program with "cuda" and "mps" meaning "vk"',
        usage="%(prog)s (script.py | -m module) [argument ...]",
    )
    run.add_argument("-m", dest="is_module", action="store_true", help="the program is a module's name")
    run.add_argument("program", nargs=argparse.REMAINDER, help="the program and its arguments")
    check = commands.add_parser("check", help="compare every engine and fast path of vk:0 with the CPU")
    check.add_argument("--only", action="append", default=[], choices=GROUPS, help="just this group")
    commands.add_parser("tune", help="time the kernels' candidates on this GPU, and save the winners")
    bench = commands.add_parser("bench", help="time vk beside CUDA, ROCm, XPU, MPS or the CPU")
    bench.add_argument(
        "pattern", nargs="?", default="", type=regular_expression, help="a regular expression that picks rows"
    )
    bench.add_argument("--out", type=Path, metavar="FOLDER", help="write results.json there")
    bench.add_argument("--chart", action="store_true", help="write results.png there too")
    bench.add_argument("--torchvulkan", metavar="PYTHON", help="of an environment with that second peer")
    arguments = parser.parse_args()
    if arguments.command == "bench":
        if arguments.chart and not (arguments.out and importlib.util.find_spec("matplotlib")):
            bench.error("--chart needs --out, and matplotlib")
        if arguments.torchvulkan and not shutil.which(arguments.torchvulkan):
            bench.error(f"no such program: {arguments.torchvulkan}")
    if arguments.command == "run":
        if not arguments.program:
            run.error("name a script, or a module with -m")
        if not arguments.is_module and not Path(arguments.program[0]).exists():
            run.error(f"no such file: {arguments.program[0]}")
    return arguments


def run_program(command: list[str], is_module: bool) -> None:
    redirect()
    sys.argv = command
    if is_module:
        runpy.run_module(command[0], run_name="__main__", alter_sys=True)
    else:
        sys.path[0] = str(Path(command[0]).resolve().parent)
        runpy.run_path(command[0], run_name="__main__")


def main() -> int:
    arguments = parse_arguments()
    if arguments.command == "run":
        run_program(arguments.program, arguments.is_module)
        return 0
    if arguments.command == "check":
        from torch_vk.check import run as check

        return check.main(arguments.only)
    if arguments.command == "tune":
        from torch_vk import tune

        return tune.main()
    if arguments.command == "bench":
        from torch_vk.bench import run

        return run.main(arguments.pattern, arguments.out, arguments.chart, arguments.torchvulkan)
    facts = report.gather()
    print(json.dumps(facts, indent=2) if arguments.json else report.as_text(facts))
    return 0 if facts["ok"] else 1


if __name__ == "__main__":
    sys.exit(main())
