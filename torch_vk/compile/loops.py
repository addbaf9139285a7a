"""One loop for all members of a fused group, whose own loops cut the same range in different places."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import sympy
from torch._inductor.utils import sympy_product
from torch._inductor.virtualized import V
from torch.utils._sympy.functions import FloorDiv, ModularIndexing


def are_equal(one: sympy.Expr, other: sympy.Expr) -> bool:
    return V.graph.sizevars.statically_known_equals(one, other)


def _divides(small: sympy.Expr, large: sympy.Expr) -> bool:
    return are_equal(small, large) or V.graph.sizevars.statically_known_multiple_of(large, small)


class Loop:
    """Positions count row by row. A cut is the count of positions that one step of a dim passes."""

    def __init__(self, rows: sympy.Expr, length: sympy.Expr, members: Sequence[Any]) -> None:
        self._rows, self._length = rows, length
        self._cuts = list(dict.fromkeys([sympy.S.One, length, rows * length]))
        for cut in itertools.chain(*map(self._own_cuts, members), *map(self._cuts_in_indices, members)):
            self._try_to_cut(cut)
        spans = list(itertools.pairwise(self._cuts))[::-1]
        self.sizes = {
            sympy.Symbol(f"dim{dim}", integer=True, nonnegative=True): FloorDiv(outer, inner)
            for dim, (inner, outer) in enumerate(spans)
        }
        self._strides = dict(zip(self.sizes, (inner for inner, _ in spans), strict=True))
        self._first_along = len(spans) - self._cuts.index(length)
        self.along = sum(1 << dim for dim in range(self._first_along, len(spans)))

    def is_per_row(self, member: Any) -> bool:
        """Whether it gives one result for each row of a group that has folds."""
        return self.along != 0 and (member.is_reduction() or are_equal(member.group[1][0], self._rows))

    def variables_of(self, member: Any) -> list[list[sympy.Expr]]:
        """Its own loop variables, in terms of the common ones."""
        variables = (self._variable(stride, size) for stride, size in self._dims_of(member))
        return [[next(variables) for _ in sizes] for sizes in member.get_ranges()]

    def _dims_of(self, member: Any) -> list[tuple[sympy.Expr, sympy.Expr]]:
        """The stride and size of each."""
        sizes = list(itertools.chain(*member.get_ranges()))
        unit = self._length if are_equal(sympy_product(sizes), self._rows) else sympy.S.One
        return [(unit * sympy_product(sizes[dim + 1 :]), size) for dim, size in enumerate(sizes)]

    def _own_cuts(self, member: Any) -> list[sympy.Expr]:
        return [stride for stride, _ in self._dims_of(member)]

    def _cuts_in_indices(self, member: Any) -> Iterator[sympy.Expr]:
        """A cut where an index divides a variable saves the division, and leaves plain strides."""
        strides = dict(zip(member._body.var_ranges, self._own_cuts(member), strict=True))
        for index in member._body.indexing_exprs.values():
            for division in sorted(sympy.S(index).atoms(FloorDiv, ModularIndexing), key=str):
                variable, *factors = division.args
                if variable in strides and not sympy_product(factors).has(*strides):
                    yield strides[variable] * factors[0]
                    yield strides[variable] * sympy_product(factors)

    def _place_of(self, cut: sympy.Expr) -> int | None:
        return next((place for place, it in enumerate(self._cuts) if are_equal(it, cut)), None)

    def _try_to_cut(self, cut: sympy.Expr) -> None:
        for place, (inner, outer) in enumerate(itertools.pairwise(self._cuts), 1):
            if self._place_of(cut) is None and _divides(inner, cut) and _divides(cut, outer):
                return self._cuts.insert(place, cut)

    def _variable(self, stride: sympy.Expr, size: sympy.Expr) -> sympy.Expr:
        inner, outer = self._place_of(stride), self._place_of(stride * size)
        innermost_first = list(self.sizes)[::-1]
        if inner is not None and outer is not None:
            return self._position(innermost_first[inner:outer], stride)
        if _divides(self._length, stride):  # then it must not seem to move along a row
            row = self._position(list(self.sizes)[: self._first_along], self._length)
            return ModularIndexing(row, FloorDiv(stride, self._length), size)
        return ModularIndexing(self._position(innermost_first, sympy.S.One), stride, size)

    def _position(self, variables: list[sympy.Symbol], unit: sympy.Expr) -> sympy.Expr:
        return sympy.Add(*(it * FloorDiv(self._strides[it], unit) for it in variables))
