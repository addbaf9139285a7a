"""Receives Inductor's operations for one fused group, and writes them down as a program."""

import functools
from collections.abc import Callable
from typing import Any

import sympy
import torch
from torch._inductor.ops_handler import DefaultHandler
from torch._inductor.virtualized import V
from torch._prims_common import get_computation_dtype

from torch_vk.compile.builder import Builder
from torch_vk.compile.formulas import Operand, describe_call
from torch_vk.compile.program import Slot, Store

# Inductor's other names are ATen's.
_ATEN_NAMES = {"truediv": "div", "div_rn": "div", "and_": "bitwise_and", "or_": "bitwise_or"}


def _widened(dtype: Any) -> torch.dtype:
    """Inductor's own steps, such as the terms of a short sum, are not rounded to a half type."""
    return get_computation_dtype(dtype)


class Recorder(DefaultHandler):
    def __init__(self, builder: Builder, real_names: dict[str, str]) -> None:
        self.per_row = False  # of the member that is being recorded
        self._builder = builder
        self._real_names = real_names  # of buffers that are later states of another
        self._stored: dict[str, Slot] = {}
        self._is_masked = False
        self._checks: list[Slot] = []  # they must run even if no address needs them

    def _default(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Slot:
        described = [Operand(_widened(it.dtype)) if isinstance(it, Slot) else it for it in args]
        call = describe_call(_ATEN_NAMES.get(name, name), described, kwargs)
        return self._builder.apply(call, [it for it in args if isinstance(it, Slot)])

    def vk_formula(self, call: str, *operands: Slot) -> Slot:
        return self._builder.apply(call, operands)

    def output(self, *results: Any) -> None:
        pass

    def identity(self, value: Slot) -> Slot:
        return value

    def constant(self, value: float, dtype: torch.dtype) -> Slot:
        return self._builder.cast(value, dtype)

    def index_expr(self, expression: sympy.Expr, dtype: torch.dtype) -> Slot:
        return self._builder.number(expression, dtype)

    value_expr = index_expr

    def to_dtype(self, value: Slot, dtype: torch.dtype, *_: Any, **__: Any) -> Slot:
        return self._builder.cast(value, dtype)

    def where(self, condition: Slot, *choices: Any) -> Slot:
        dtype = functools.reduce(torch.promote_types, {it.dtype for it in choices if isinstance(it, Slot)})
        return self._builder.add(
            "select", dtype, condition, *(self._builder.cast(it, dtype) for it in choices)
        )

    def masked(self, mask: Slot, body: Callable[[], Slot], other: float) -> Slot:
        outside = self._is_masked, self._checks
        self._is_masked, self._checks = True, []
        inside = self._after_checks(body())
        self._is_masked, self._checks = outside
        return self._builder.add(
            "masked", inside.dtype, mask, inside, self._builder.cast(other, inside.dtype)
        )

    def indirect_indexing(
        self, index: Slot, size: sympy.Expr, check: bool = True, wrap_neg: bool = True
    ) -> sympy.Symbol:
        """Always checked, since a stray address can lose the device."""
        step = "wrapped" if wrap_neg else "checked"
        self._checks.append(self._builder.add(step, None, index, self._builder.index(size)))
        return self._builder.symbol_for(self._checks[-1])

    def _after_checks(self, value: Slot) -> Slot:
        while self._checks:
            value = self._builder.add("after", value.dtype, self._checks.pop(), value)
        return value

    def load(self, name: str, index: sympy.Expr) -> Slot:
        name = self._real_names.get(name, name)
        if name in self._stored:  # Inductor fuses a reader only if it reads the same element
            return self._stored[name]
        builder, dtype = self._builder, V.graph.get_dtype(name)
        # An input is read whatever the mask says.
        may_be_input = not self._is_masked or V.graph.get_buffer(name).get_device().type == "cpu"
        if may_be_input and (place := builder.strided_place(index)):
            return builder.add("input", dtype, tensor=builder.tensor(name), **place)
        return builder.add("load", dtype, builder.index(index), tensor=builder.tensor(name))

    def store(self, name: str, index: sympy.Expr, value: Slot, mode: str | None = None) -> None:
        if mode is not None:
            raise NotImplementedError(f"a fused kernel has no store of the kind {mode}")
        builder = self._builder
        name = self._real_names.get(name, name)
        value = self._stored[name] = self._after_checks(builder.cast(value, V.graph.get_dtype(name)))
        if name in V.graph.removed_buffers:
            return
        place = builder.strided_place(index)
        where = {"at": place["at"]} if place else {"offset": builder.index(index).number}
        builder.stores.append(Store(builder.tensor(name), value.number, self.per_row, **where))

    store_reduction = store

    def reduction(self, dtype: torch.dtype, src_dtype: torch.dtype, kind: str, value: Slot) -> Slot:
        value = self._after_checks(self._builder.cast(value, _widened(src_dtype)))
        return self._builder.add("max" if kind == "any" else kind, _widened(dtype), value)
