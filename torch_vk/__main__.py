"""`python -m torch_vk` reports on this machine; `python -m torch_vk run` starts a program on "vk"."""

import argparse
import json
import runpy
import sys
from pathlib import Path

from torch_vk import redirect, report


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m torch_vk",
        description="Lists the Vulkan devices and checks each against the CPU. "
        "The exit status is 1 if there is none, or if one fails.",
    )
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    run = parser.add_subparsers(dest="command").add_parser(
        "run",
        help='run a program with "cuda" and "mps" meaning "vk"',
        usage="%(prog)s (script.py | -m module) [argument ...]",
    )
    run.add_argument("-m", dest="is_module", action="store_true", help="the program is a module's name")
    run.add_argument("program", nargs=argparse.REMAINDER, help="the program and its arguments")
    arguments = parser.parse_args()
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
    facts = report.gather()
    print(json.dumps(facts, indent=2) if arguments.json else report.as_text(facts))
    return 0 if facts["ok"] else 1


if __name__ == "__main__":
    sys.exit(main())
