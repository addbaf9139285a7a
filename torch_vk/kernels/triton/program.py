"""A kernel's operations as plain data, and what can be known of them before it runs."""

import collections
import functools
import json
import math
import operator
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

_DTYPES = {
    **{f"i{bits}": getattr(torch, f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"f{bits}": getattr(torch, f"float{bits}") for bits in (16, 32, 64)},
    **{
        f"f8{it}": getattr(torch, f"float8_{it.lower()}") for it in ("E4M3FN", "E5M2", "E4M3FNUZ", "E5M2FNUZ")
    },
    "i1": torch.bool,
    "bf16": torch.bfloat16,
}
WRITES = ("tt.store", "tt.atomic_rmw", "tt.atomic_cas")
_UNKNOWN_ROUNDS = 256  # of a loop that data decides
_ON_THE_HOST: dict[str, Callable[..., int]] = {
    **dict.fromkeys(("arith.extsi", "arith.extui", "arith.trunci", "arith.bitcast"), int),
    **dict.fromkeys(("arith.divsi", "arith.divui"), lambda a, b: a // (b or 1)),
    **{"arith.addi": operator.add, "arith.subi": operator.sub, "arith.muli": operator.mul},
    **{"arith.minsi": min, "arith.maxsi": max},
}


@dataclass(frozen=True)
class Type:
    shape: tuple[int, ...]
    dtype: Any  # int64 for a pointer, and None for one that we lack
    pointee: Any = None

    @staticmethod
    def of(text: str) -> "Type":
        sizes, element = re.findall(r"^(?:tensor<((?:\d+x)*))?(.*?)>?$", text)[0]
        shape = tuple(map(int, sizes.split("x")[:-1]))
        if pointee := re.match(r"!tt\.ptr<(\w+)", element):
            return Type(shape, torch.int64 if pointee[1] in _DTYPES else None, _DTYPES.get(pointee[1]))
        return Type(shape, _DTYPES.get(element))


@dataclass(eq=False)
class Operation:
    name: str
    operands: list[int]
    results: list[int]
    regions: list[list["BasicBlock"]]
    attributes: dict[str, Any]
    where: str

    def refuse(self, what: str) -> Exception:
        return NotImplementedError(
            f"{what} is not supported in Triton's kernels on vk" + (self.where and f", at {self.where}")
        )


@dataclass
class BasicBlock:
    arguments: list[int]
    operations: list[Operation]


def walk(region: list[BasicBlock]) -> Iterator[Operation]:
    for operation in (it for block in region for it in block.operations):
        yield operation
        for inner in operation.regions:
            yield from walk(inner)


def _as_object(fields: dict[str, Any]) -> Any:
    return (
        Operation(**fields)
        if "where" in fields
        else BasicBlock(**fields)
        if "operations" in fields
        else fields
    )


class Program:
    def __init__(self, text: str | bytes) -> None:
        data = json.loads(text, object_hook=_as_object)
        self.name: str = data["name"]
        self.functions: dict[str, list[BasicBlock]] = data["functions"]
        self.types = list(map(Type.of, data["types"]))
        self.body = self.functions[self.name]
        self.parameters = self.body[0].arguments
        self.operations = [it for region in self.functions.values() for it in walk(region)]
        self.definitions = {result: it for it in self.operations for result in it.results}
        self.uses = collections.Counter(operand for it in self.operations for operand in it.operands)
        self.largest = max((math.prod(it.shape) for it in self.types), default=1)

    def _flows(self, region: list[BasicBlock], returns_to: list[int]) -> Iterator[tuple[int, int]]:
        """Pairs of a value and one that it may be made from."""
        for it in (it for block in region for it in block.operations):
            inner = [own[0].arguments for own in it.regions if own]
            if it.name in ("scf.yield", "scf.condition", "tt.return"):
                passed = it.operands[it.name == "scf.condition" :]
                yield from zip(returns_to, passed * (len(returns_to) // max(len(passed), 1)), strict=False)
            elif it.name == "scf.for":
                yield from zip(inner[0][1:] + it.results, it.operands[3:] * 2, strict=True)
                yield from self._flows(it.regions[0], inner[0][1:] + it.results)
            elif it.name == "scf.while":
                yield from zip(inner[0], it.operands, strict=True)
                yield from self._flows(it.regions[0], inner[1] + it.results)
                yield from self._flows(it.regions[1], inner[0])
            elif it.name == "scf.if":
                yield from (pair for own in it.regions for pair in self._flows(own, it.results))
            elif it.name == "tt.call":
                callee = self.functions[it.attributes["callee"]]
                yield from zip(callee[0].arguments, it.operands, strict=True)
                yield from self._flows(callee, it.results)
            else:
                targets = it.results + [
                    own for block in it.attributes.get("successors", ()) for own in region[block].arguments
                ]
                sources = self.parameters if it.name == "tt.int_to_ptr" else it.operands
                yield from ((target, source) for target in targets for source in sources)

    @functools.cached_property
    def origins(self) -> dict[int, set[int]]:
        """For each pointer, the parameters that it may come from."""
        found: dict[int, set[int]] = collections.defaultdict(
            set, {it: {it} for it in self.parameters if self.types[it].pointee}
        )
        flows = [it for it in self._flows(self.body, []) if self.types[it[0]].pointee]
        while grown := [(to, source) for to, source in flows if not found[source] <= found[to]]:
            for to, source in grown:
                found[to] |= found[source]
        return found

    def touched_by(self, *names: str) -> set[int]:
        return {
            origin for it in self.operations if it.name in names for origin in self.origins[it.operands[0]]
        }

    def most_rounds(
        self, known: dict[int, Any], counts: list[int], region: list[BasicBlock] | None = None
    ) -> float:
        """For the watchdog: how often the innermost loop may go round, with these parameters."""

        def estimate(value: int, last: bool) -> int:
            it = self.definitions.get(value)
            if it is None:
                return known[value]
            if it.name in ("tt.get_program_id", "tt.get_num_programs"):
                return counts[it.attributes["axis"]] if last or it.name == "tt.get_num_programs" else 0
            if it.name == "arith.constant":
                return int(it.attributes["value"])
            return _ON_THE_HOST[it.name](*(estimate(own, last) for own in it.operands))

        def rounds_of(loop: Operation) -> float:
            try:
                bounds = [[estimate(it, last) for it in loop.operands[:3]] for last in (False, True)]
                return max(1, *((end - begin) / (step or 1) for begin, end, step in bounds))
            except KeyError:
                return _UNKNOWN_ROUNDS

        most = 1.0
        for it in (
            it
            for block in region or self.body
            for it in block.operations
            if it.regions or it.name == "tt.call"
        ):
            own = rounds_of(it) if it.name == "scf.for" else _UNKNOWN_ROUNDS if it.name == "scf.while" else 1
            inner = filter(None, it.regions or [self.functions[it.attributes["callee"]]])
            most = max(most, *(own * self.most_rounds(known, counts, region) for region in inner))
        return most
