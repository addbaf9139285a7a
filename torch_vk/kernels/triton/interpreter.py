"""Goes through a program's operations, and so writes its kernel. One program is one workgroup."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch

from torch_vk._C import kernels as k
from torch_vk.kernels.triton import arithmetic, folds, products, structure
from torch_vk.kernels.triton.blocks import Block, Elementwise, Uniform, Value, elementwise
from torch_vk.kernels.triton.carrying import Advancing, Carried
from torch_vk.kernels.triton.memory import Memory
from torch_vk.kernels.triton.program import BasicBlock, Operation, Program
from torch_vk.kernels.triton.workgroup import Workgroup

LARGEST_BLOCK = 1 << 17
_ENDS = ("scf.yield", "scf.condition", "tt.return", "tt.reduce.return", "tt.scan.return")
_CHEAPER_THAN_REGISTERS = ("arith.extf", "arith.extsi", "arith.extui", "arith.bitcast", "tt.bitcast")
_KNOWN_AS = {
    "tt.elementwise_inline_asm": "Inline assembly (tl.inline_asm_elementwise)",
    "tt.print": "tl.device_print",
}
Finish = Callable[[list[Any]], None]


def _formula_for(program: Program, it: Operation) -> Any:
    if not it.operands or len(it.results) != 1:
        return None
    return arithmetic.formula_for(
        it, [program.types[own] for own in it.operands], program.types[it.results[0]]
    )


def check(program: Program) -> None:
    """Raises for what no device can run."""
    for it in sorted(program.operations, key=lambda it: not it.where):  # constants have no line
        is_known = it.name in (*_ENDS, "cf.br", "cf.cond_br", *structure.OPERATIONS, *Interpreter.METHODS)
        if not is_known and _formula_for(program, it) is None:
            raise it.refuse(_KNOWN_AS.get(it.name, it.name))
        for own in (program.types[value] for value in it.results):
            if own.dtype is None:
                raise it.refuse(f"The dtype of this {it.name}")
            if math.prod(own.shape) > LARGEST_BLOCK:
                raise it.refuse(
                    f"A block of {math.prod(own.shape)} elements, which is more than {LARGEST_BLOCK},"
                )


class Interpreter:
    def __init__(
        self, program: Program, traits: dict[str, Any], place: Any, counts: Any, tensors: Any, numbers: Any
    ) -> None:
        self._program, self._group = program, Workgroup(program, traits)
        self._grid = {"tt.get_program_id": place, "tt.get_num_programs": counts}
        pointers = [it for it in program.parameters if program.types[it].pointee]
        self._memory = Memory(
            program, self._group, {it: own[1:] for it, own in zip(pointers, tensors, strict=True)}
        )
        self._units = products.Units(program, self._group)
        given = dict(zip(pointers, (it[0] for it in tensors), strict=True))
        given |= zip((it for it in program.parameters if it not in given), numbers, strict=True)
        self._values: dict[int, Any] = {
            it: Uniform((), program.types[it].dtype, own) for it, own in given.items()
        }

    def run(self) -> None:
        self._run(
            self._program.body, [self._values[it] for it in self._program.parameters], lambda results: None
        )

    def _run(
        self, region: list[BasicBlock], arguments: Sequence[Any], finish: Finish, number: int = 0
    ) -> None:
        """Branches between basic blocks come from early returns, so each way is written out to its end."""
        self._values |= zip(region[number].arguments, arguments, strict=True)
        for it in region[number].operations:
            operands = [self._values[own] for own in it.operands]
            if it.name in _ENDS:
                finish(operands)
            elif it.name == "cf.br":
                self._run(region, operands, finish, *it.attributes["successors"])
            elif it.name == "cf.cond_br":
                then, otherwise = it.attributes["successors"]
                middle = 1 + len(region[then].arguments)
                self._choose(
                    it,
                    operands[0],
                    functools.partial(self._run, region, operands[1:middle], finish, then),
                    functools.partial(self._run, region, operands[middle:], finish, otherwise),
                )
            else:
                results = self._evaluate(it, operands)
                self._values |= zip(
                    it.results, [results] if isinstance(results, Block) else results or [], strict=True
                )

    def _evaluate(self, it: Operation, operands: list[Any]) -> Any:
        if it.name in self.METHODS:
            return self.METHODS[it.name](self, it, *operands)
        result = self._program.types[it.results[0]]
        if it.name in structure.OPERATIONS:
            return structure.OPERATIONS[it.name](self._group, it, result, *operands)
        operands = [
            own if own.shape == result.shape else Uniform(result.shape, own.dtype, own.value)
            for own in operands
        ]
        block = elementwise(
            result.dtype, _formula_for(self._program, it), operands, arithmetic.strides_of(it.name, operands)
        )
        is_shared = self._program.uses[it.results[0]] > 1 and it.name not in _CHEAPER_THAN_REGISTERS
        return (
            self._group.held(block)
            if is_shared
            and isinstance(block, Elementwise)
            and block.layout is not None
            and not result.pointee
            else block
        )

    def _types(self, values: Sequence[int]) -> list[Any]:
        return [self._program.types[it] for it in values]

    def _choose(self, it: Operation, condition: Uniform, *ways: Callable[[], None]) -> None:
        k.when(condition.value, *(functools.partial(self._memory.around, it, way) for way in ways))

    def _branch(self, it: Operation, condition: Uniform) -> list[Block]:
        results = Carried(self._group, self._types(it.results))
        self._choose(
            it, condition, *(functools.partial(self._run, own, [], results.set) for own in it.regions if own)
        )
        return results.get()

    def _call(self, it: Operation, *arguments: Block) -> list[Block]:
        results = Carried(self._group, self._types(it.results))
        self._run(self._program.functions[it.attributes["callee"]], arguments, results.set)
        return results.get()

    def _increment_of(self, argument: int, yielded: int) -> int | None:
        """The one number that a round adds to a block, if that is all it does."""
        step = self._program.definitions.get(yielded)
        if (
            not step
            or step.name not in ("tt.addptr", "arith.addi")
            or step.operands[0] != argument
            or not self._program.types[argument].shape
        ):
            return None
        source = self._program.definitions.get(step.operands[1])
        return step.operands[1] if source and source.name in ("tt.splat", "arith.constant") else None

    def _only_accumulates(self, argument: int, yielded: int) -> bool:
        dot, uses = self._program.definitions.get(yielded), self._program.uses
        return (
            dot in self._units.dots and dot.operands[2] == argument and uses[argument] == uses[yielded] == 1
        )  # type: ignore[union-attr]

    def _for(self, it: Operation, begin: Uniform, end: Uniform, step: Uniform, *firsts: Block) -> list[Block]:
        (body,), kinds = it.regions[0], self._types(it.results)
        pairs = list(enumerate(zip(body.arguments[1:], body.operations[-1].operands, strict=True)))
        increments = {n: own for n, pair in pairs if (own := self._increment_of(*pair)) is not None}
        advancing = {n: Advancing(self._memory, firsts[n], kinds[n].pointee) for n in increments}
        sums = {
            n: products.UnitSums(self._units, kinds[n].shape)
            for n, pair in pairs
            if self._only_accumulates(*pair)
        }
        plain = [n for n, _ in pairs if n not in advancing and n not in sums]
        carried, counter = (
            Carried(self._group, [kinds[n] for n in plain], [firsts[n] for n in plain]),
            k.Variable(begin.value),
        )

        def current(on_units: dict[int, Any]) -> list[Any]:
            found = (
                dict(zip(plain, carried.get(), strict=True))
                | {n: own.get() for n, own in advancing.items()}
                | on_units
            )
            return [found[n] for n, _ in pairs]

        def go_on(yielded: list[Any]) -> None:
            carried.set([yielded[n] for n in plain])
            for n, own in advancing.items():
                own.advance(self._values[increments[n]])
            # The last step may pass what the counter holds.
            counter.set(
                k.select(
                    arithmetic.unsigned(end.value - counter.get(), begin.dtype)
                    > arithmetic.unsigned(step.value, begin.dtype),
                    counter.get() + step.value,
                    end.value,
                )
            )

        def run_round() -> None:
            self._run([body], [Uniform((), begin.dtype, counter.get()), *current(sums)], go_on)

        k.loop_while(lambda: counter.get() < end.value, lambda: self._memory.around(it, run_round))
        return current({n: own.plus(firsts[n]) for n, own in sums.items()})

    def _while(self, it: Operation, *firsts: Block) -> list[Block]:
        """The test runs before the loop, and again at the end of each round."""
        (test, body), goes_on = it.regions, k.Variable(k.convert(0, torch.bool))
        state = Carried(self._group, self._types(it.results))

        def decide(passed: list[Any]) -> None:
            goes_on.set(passed[0].value)
            state.set(passed[1:])

        def run_round() -> None:
            self._run(body, state.get(), lambda yielded: self._run(test, yielded, decide))

        self._run(test, firsts, decide)
        k.loop_while(goes_on.get, lambda: self._memory.around(it, run_round))
        return state.get()

    def _combining(self, it: Operation) -> folds.Combine:
        def combine(earlier: list[Value], later: list[Value]) -> list[Value]:
            kinds = self._types(it.regions[0][0].arguments)
            results = Carried(self._group, kinds[: len(earlier)])
            self._run(
                it.regions[0],
                [Uniform((), own.dtype, value) for own, value in zip(kinds, earlier + later, strict=True)],
                results.set,
            )
            return [own.at((), {}) for own in results.get()]

        return combine

    def _reduce(self, it: Operation, *blocks: Block) -> list[Block]:
        return folds.reduce(self._group, blocks, it.attributes["axis"], self._combining(it))

    def _scan(self, it: Operation, *blocks: Block) -> list[Block]:
        return folds.scan(
            self._group, blocks, it.attributes["axis"], it.attributes["reverse"], self._combining(it)
        )

    def _dot(self, it: Operation, left: Block, right: Block, addend: Any) -> Any:
        if it not in self._units.dots:
            return products.multiply_in_threads(self._group, it, left, right, addend)
        sums = (
            addend if isinstance(addend, products.UnitSums) else products.UnitSums(self._units, addend.shape)
        )
        sums.add_product(it, left, right)
        return [sums] if sums is addend else sums.plus(addend)

    def _place_in_grid(self, it: Operation) -> Block:
        return Uniform((), torch.int32, k.convert(self._grid[it.name][it.attributes["axis"]], torch.int32))

    def _assert(self, it: Operation, condition: Block) -> None:
        layout = self._group.nearest_layout(condition)
        (condition,), message = (
            self._group.fitted([condition], layout),
            f"{it.attributes['message']}, at {it.where}",
        )
        self._group.each(layout, lambda bits, memo: k.fault_unless(condition.at(bits, memo), message))

    METHODS: ClassVar[dict[str, Callable[..., Any]]] = {
        **{"scf.if": _branch, "scf.for": _for, "scf.while": _while, "tt.call": _call},
        **{"tt.reduce": _reduce, "tt.scan": _scan, "tt.dot": _dot, "tt.assert": _assert},
        **dict.fromkeys(("tt.get_program_id", "tt.get_num_programs"), _place_in_grid),
        **dict.fromkeys(("tt.atomic_rmw", "tt.atomic_cas"), lambda self, *rest: self._memory.atomic(*rest)),
        **dict.fromkeys(("ttg.barrier", "gpu.barrier"), lambda self, it: self._memory.barrier()),
        "tt.load": lambda self, *rest: self._memory.load(*rest),
        "tt.store": lambda self, *rest: self._memory.store(*rest),
        "llvm.intr.assume": lambda *_: None,
    }
