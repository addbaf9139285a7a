"""Gives associative_scan to the scan engine. A step that no kernel can run gets plain operators."""

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._higher_order_ops.associative_scan import generic_associative_scan
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves

from torch_vk import _C
from torch_vk._patches.patching import Function
from torch_vk.compile.engines import functions

_MOST_STATE_BYTES = 56  # each of a team's threads keeps a state in workgroup memory


@torch.library.custom_op("torch_vk::scan", mutates_args=())
def _scan(tensors: list[Tensor], step: str) -> list[Tensor]:
    return _C.scan(functions.load(step), tensors)


@_scan.register_fake
def _(tensors: list[Tensor], step: str) -> list[Tensor]:
    return [torch.empty_like(it) for it in tensors]


@dataclass(frozen=True)
class _Step:
    combine: Function  # of an element of each tensor, and then a later one
    program: str | None

    @staticmethod
    def of(combine: Function, dtypes: Sequence[torch.dtype]) -> "_Step":
        tracer = functions.Tracer()
        try:
            with tracer.tracing():
                results = tree_leaves(combine(*(tracer.argument(it) for it in 2 * list(dtypes))))
            fits = sum(max(it.itemsize, 4) for it in dtypes) <= _MOST_STATE_BYTES
            return _Step(combine, tracer.text(results) if fits else None)
        except functions.NoFormulaError:
            return _Step(combine, None)

    def scan(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        if self.program is None:
            return generic_associative_scan(self.combine, list(tensors))
        return _scan(list(tensors), self.program)


def _total(terms: Any) -> Tensor:
    return functools.reduce(operator.add, terms)


def _compose(count: int, *maps: Tensor) -> list[Tensor]:
    """Two maps v -> b + M v of vectors of so many numbers. Each is b, and then M row by row."""
    (first_offset, *first), (offset, *second) = (
        [maps[start + row * count :][:count] for row in range(count + 1)] for start in (0, len(maps) // 2)
    )
    columns = [first_offset, *zip(*first, strict=True)]
    rows = [[_total(map(operator.mul, row, it)) for it in columns] for row in second]
    return [b + row[0] for b, row in zip(offset, rows, strict=True)] + [it for row in rows for it in row[1:]]


class _Scan(torch.autograd.Function):
    """The gradient of a state is its own, plus that of the next state through the step's derivative. That is
    a linear recurrence, and so a scan from the end."""

    @staticmethod
    def forward(ctx: Any, step: _Step, step_back: _Step, *tensors: Tensor) -> tuple[Tensor, ...]:
        states = step.scan(tensors)
        ctx.steps = step, step_back
        ctx.save_for_backward(*states, *tensors)
        return tuple(states)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        (step, step_back), count = ctx.steps, len(grads)
        states, tensors = ctx.saved_tensors[:count], ctx.saved_tensors[count:]
        earlier, later = [it[:-1] for it in states], [it[1:] for it in tensors]
        _, pull_back = torch.func.vjp(lambda *it: tree_leaves(step.combine(*it)), *earlier, *later)
        slopes = [
            pull_back([torch.full_like(it, n == unit) for n, it in enumerate(later)]) for unit in range(count)
        ]
        matrix = [slopes[column][row] for row in range(count) for column in range(count)]
        maps = [*grads, *(torch.cat([it, torch.zeros_like(tensors[0][:1])]) for it in matrix)]
        totals = [it.flip(0) for it in step_back.scan([it.flip(0) for it in maps])[:count]]
        own = pull_back([it[1:] for it in totals])[count:]
        return None, None, *(torch.cat([first[:1], rest]) for first, rest in zip(totals, own, strict=True))


def rewrite(call: Node) -> None:
    arguments: Any = call.args
    function, tensors, captured = arguments[0], arguments[1], [*arguments[2:], *call.kwargs.values()][0]
    root = call.graph.owning_module
    assert root is not None
    module: Any = root.get_submodule(function.target)
    examples = [it.meta.get("example_value", it.meta.get("val")) for it in tensors]
    call.target, call.kwargs = generic_associative_scan, {}
    call.args = function, list(tensors), 0, captured
    if not _is_plain(module, examples):
        return
    dtypes = [it.dtype for it in examples]
    step = _Step.of(lambda *it: module(*it, *[None] * len(captured)), dtypes)
    if step.program is None:
        return
    if not any(it.requires_grad for it in examples):
        call.target, call.args = _scan._opoverload, (list(tensors), step.program)
    elif len(set(dtypes)) == 1 and dtypes[0].is_floating_point:
        step_back = _Step.of(functools.partial(_compose, len(dtypes)), dtypes * (len(dtypes) + 1))

        def scan(*leaves: Tensor) -> Any:
            return _Scan.apply(step, step_back, *leaves)

        call.target, call.args = scan, tuple(tensors)


def _is_plain(step: GraphModule, tensors: list[Tensor]) -> bool:
    captured = step.graph.find_nodes(op="placeholder")[2 * len(tensors) :]
    alike = all(it.is_vk and str(it.shape) == str(tensors[0].shape) for it in tensors)
    return alike and not any(it.users for it in captured)
