"""Writes Triton's IR down as JSON, which Triton caches. program.py reads it."""

import collections
import json
import re
from collections.abc import Iterator
from typing import Any

from torch_vk.kernels.triton.interpreter import check
from torch_vk.kernels.triton.program import Program

_INTEGERS = ("predicate", "axis", "start", "atomic_rmw_op", "sem", "rounding", "propagateNan")
_STRINGS = ("symbol", "message", "sym_name")


def _places(text: str) -> dict[str, str]:
    """For each alias of a location, the innermost file and line."""
    definitions = dict(re.findall(r"^(#loc\d*) = (.*)$", text, re.MULTILINE))

    def resolve(alias: str) -> list[str]:
        found = re.findall(r'"([^"]*)":(\d+)|(#loc\d*)', definitions.get(alias, ""))
        return [it for file, line, inner in found for it in (resolve(inner) if inner else [f"{file}:{line}"])]

    # Triton's own library is not the user's line.
    return {
        alias: min(resolve(alias), key=lambda it: "/triton/language/" in it, default="")
        for alias in definitions
    }


def _lines_by_operation(text: str) -> dict[str, Iterator[str]]:
    """The bindings do not give constants, orders or successors. For operations without regions, the text has
    them in the order of a walk."""
    lines = collections.defaultdict(list)
    for line in text.splitlines():
        if found := re.match(r'\s*(?:%[^=]*= )?"?(\w+\.[\w.]+)', line):
            lines[found[1]].append(line)
    return {name: iter(it) for name, it in lines.items()}


def _attributes(operation: Any, line: str) -> dict[str, Any]:
    found = {it: operation.get_int_attr(it) for it in _INTEGERS} | {
        it: operation.get_str_attr(it) for it in _STRINGS
    }
    found |= {
        "reverse": operation.get_bool_attr("reverse"),
        "callee": operation.get_flat_symbol_ref_attr("callee"),
    }
    if constant := re.search(r"arith\.constant (?:dense<(.*?)>|(\S+))", line):
        found["value"] = constant[1] or constant[2]
    if order := re.search(r"order = array<i32: (.*?)>", line):
        found["order"] = json.loads(f"[{order[1]}]")
    if successors := re.findall(r"\^bb(\d+)", line):
        found["successors"] = list(map(int, successors))
    return {name: it for name, it in found.items() if it is not None}


def read(module: Any) -> str:
    text = module.str()
    lines, places = _lines_by_operation(text), _places(text)
    numbers: dict[int, int] = {}
    types: list[str] = []
    regions: dict[int, dict[int, Any]] = collections.defaultdict(dict)
    functions = {}

    def number_of(value: Any) -> int:
        if value.id() not in numbers:
            numbers[value.id()] = len(types)
            types.append(str(value.get_type()))
        return numbers[value.id()]

    def visit(operation: Any) -> None:
        name = operation.get_name()
        if name == "builtin.module":
            return
        line = "" if operation.get_num_regions() else next(lines.get(name, iter(())), "")
        entry = {
            "name": name,
            "operands": [number_of(operation.get_operand(it)) for it in range(operation.get_num_operands())],
            "results": [number_of(operation.get_result(it)) for it in range(operation.get_num_results())],
            "regions": [
                list(regions[operation.get_region(it).id()].values())
                for it in range(operation.get_num_regions())
            ],
            "attributes": _attributes(operation, line),
            "where": places.get("".join(re.findall(r"loc\((#loc\d*)\)$", line)), ""),
        }
        if name == "tt.func":
            functions[entry["attributes"]["sym_name"]] = entry["regions"][0]
            return
        block = operation.get_block()
        arguments = [number_of(block.get_argument(it)) for it in range(block.get_num_arguments())]
        own = regions[block.get_parent().id()].setdefault(
            block.id(), {"arguments": arguments, "operations": []}
        )
        own["operations"].append(entry)

    module.walk(visit)
    written = json.dumps({"name": module.get_entry_func_name(), "functions": functions, "types": types})
    check(Program(written))
    return written
