"""Collects the instructions of a program, and the arguments that a call of it must bring."""

import functools
from typing import Any

import sympy
import torch
from torch._inductor.virtualized import V
from torch.utils._sympy import functions

from torch_vk.compile.formulas import Operand, describe_call
from torch_vk.compile.loops import Loop
from torch_vk.compile.program import Instructions, Slot, Store

# Of indices, where no quicker step will do.
_OPERATORS = {
    **dict.fromkeys((functions.Mod, functions.PythonMod, sympy.Mod), "remainder"),
    **dict.fromkeys((functions.Min, sympy.Min), "minimum"),
    **dict.fromkeys((functions.Max, sympy.Max), "maximum"),
    sympy.Abs: "abs",
}


def _position_in(items: list[Any], item: Any) -> int:
    if item not in items:
        items.append(item)
    return items.index(item)


class Builder(Instructions):
    def __init__(self, loop: Loop) -> None:
        super().__init__()
        self.loop = loop
        self.stores: list[Store] = []
        self.tensors: list[str] = []
        self.integers: list[sympy.Expr] = list(loop.sizes.values())
        self.reals: list[sympy.Expr] = []
        self._runs: dict[tuple[sympy.Expr, ...], int] = {}
        self._computed: dict[sympy.Symbol, Slot] = {}  # indices that come from data

    def cast(self, value: Slot | float, dtype: torch.dtype | None) -> Slot:
        return self.number(value, dtype) if isinstance(value, sympy.Expr) else super().cast(value, dtype)

    def tensor(self, name: str) -> int:
        return _position_in(self.tensors, name)

    def symbol_for(self, index: Slot) -> sympy.Symbol:
        symbol = sympy.Symbol(f"slot{index.number}", integer=True, nonnegative=True)
        self._computed[symbol] = index
        return symbol

    def number(self, expression: sympy.Expr, dtype: torch.dtype | None) -> Slot:
        if self._moves(expression):
            return self.cast(self.index(expression), dtype)
        if getattr(expression, "is_integer", True):
            return self.add("integer", dtype, at=self._run(expression))
        return self.add("real", dtype, at=_position_in(self.reals, expression))

    def strided_place(self, index: sympy.Expr) -> dict[str, int] | None:
        """The fields of an affine place that runs forward in memory, if the index is one."""
        run, others = self._split(index)
        forward = all(V.graph.sizevars.statically_known_geq(it, 0) for it in run)
        return self._place(run) if forward and not others else None

    def index(self, expression: sympy.Expr) -> Slot:
        run, others = self._split(expression)
        terms = [self._term(it) for it in others]
        if any(it != 0 for it in run[1:]):
            terms.append(self.add("affine", None, **self._place(run)))
        elif run[0] != 0 or not terms:
            terms.append(self.add("index", None, at=self._run(run[0])))
        return functools.reduce(functools.partial(self.add, "plus", None), terms)

    def _moves(self, expression: sympy.Expr) -> bool:
        return any(it in self.loop.sizes or it in self._computed for it in sympy.S(expression).free_symbols)

    def _split(self, index: sympy.Expr) -> tuple[list[sympy.Expr], list[sympy.Expr]]:
        """An offset and a stride for each dim, and the terms that are left."""
        index = sympy.S(index).replace(functions.Identity, lambda it: it)
        index = V.graph.sizevars.simplify_with_ranges(index, self.loop.sizes)
        factors = dict.fromkeys([sympy.S.One, *self.loop.sizes], sympy.S.Zero)
        others = []
        for term in sympy.Add.make_args(sympy.expand(index)):
            factor, moving = term.as_independent(*self.loop.sizes, *self._computed, as_Add=False)
            if moving in factors:
                factors[moving] += factor
            elif term != 0:
                others.append(term)
        return list(factors.values()), others

    def _term(self, term: sympy.Expr) -> Slot:
        if term in self._computed:
            return self._computed[term]
        if isinstance(term, sympy.Mul):
            factor, moving = term.as_independent(*self.loop.sizes, *self._computed)
            factors = [factor] * (factor != 1) + list(sympy.Mul.make_args(moving))
            return functools.reduce(functools.partial(self.add, "times", None), map(self.index, factors))
        if isinstance(term, functions.FloorDiv | functions.ModularIndexing):
            return self._divided(*term.args)
        return self._operator(_OPERATORS[term.func], *map(self.index, term.args))

    def _divided(self, dividend: sympy.Expr, divisor: sympy.Expr, modulus: sympy.Expr | None = None) -> Slot:
        quick = dividend.is_nonnegative and V.graph.sizevars.statically_known_geq(divisor, 0)
        result = self.index(dividend)
        for step, operator, by in (
            ("quotient", "floor_divide", divisor),
            ("remainder", "remainder", modulus),
        ):
            if by is None or (step == "quotient" and by == 1):
                continue
            if quick and not self._moves(by):
                result = self.add(step, None, result, at=self._run(by))
            else:
                result = self._operator(operator, result, self.index(by))
        return result

    def _operator(self, name: str, first: Slot, *others: Slot) -> Slot:
        call = describe_call(name, [Operand(torch.int64)] * (2 if others else 1), {})
        if not others:
            return self.apply(call, [first])
        return functools.reduce(lambda one, other: self.apply(call, [one, other]), others, first)

    def _place(self, run: list[sympy.Expr]) -> dict[str, int]:
        return {"at": self._run(*run), "dims": sum(1 << dim for dim, it in enumerate(run[1:]) if it != 0)}

    def _run(self, *integers: sympy.Expr) -> int:
        if integers not in self._runs:
            self._runs[integers] = len(self.integers)
            self.integers += integers
        return self._runs[integers]
