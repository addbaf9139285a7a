"""tl.dot: on the matrix units where they take its shapes and dtype, and else in each thread."""

import functools
import math
from typing import Any

import torch

from torch_vk._C import kernels as k
from torch_vk.kernels.triton.blocks import (
    Bits,
    Block,
    Held,
    Label,
    Layout,
    Memo,
    Value,
    bits_of_dim,
    compute_type,
    elementwise,
    log2,
    number_of,
)
from torch_vk.kernels.triton.program import Operation, Program
from torch_vk.kernels.triton.workgroup import Workgroup

_LEFT, _RIGHT, _SUMS = range(3)
_MOST_SUMS = 128  # of a thread, on the units


def _coordinates(shape: tuple[int, ...], bits: Bits) -> tuple[Value, Value, Value]:
    """The matrix, row and column."""
    rows, columns = bits_of_dim(shape, len(shape) - 2), bits_of_dim(shape, len(shape) - 1)
    return (
        number_of(bits[rows.stop :]),
        number_of(bits[rows.start : rows.stop]),
        number_of(bits[: columns.stop]),
    )


def multiply_in_threads(group: Workgroup, dot: Operation, left: Block, right: Block, addend: Block) -> Block:
    """A few terms of both factors at a time pass through workgroup memory."""
    *batch, rows, depth = left.shape
    columns, summed = right.shape[-1], compute_type(addend.dtype)
    lines = math.prod(batch) * (rows + columns)
    if lines > group.room_for(summed):
        raise dot.refuse(
            f"A dot of {left.shape} by {right.shape}, with over {group.room_for(summed)} rows and columns,"
        )
    terms = min(1 << log2(group.room_for(summed) // lines), depth)
    left, right = (it if isinstance(it, Held) else group.held(it) for it in (left, right))
    sums = group.held(elementwise(summed, lambda it: it, [addend]), group.layout_for(addend.shape))

    def slot(matrix: Value, line: Value, term: Value) -> Value:
        return term * lines + matrix * (rows + columns) + line

    def add_terms(part: Value) -> None:
        def send(factor: Any, is_right: bool, bits: Bits, memo: Memo) -> None:
            matrix, row, column = _coordinates(factor.shape, bits)
            line, term = (rows + column, row) if is_right else (row, column)
            term, value = k.convert(term, torch.int32) - part * terms, factor.at(bits, memo)
            is_sent = group.is_first_holder(factor.layout) & k.is_within(term, terms)
            k.when(is_sent, lambda: group.put(slot(matrix, line, term), value, summed))

        def add(term: Value, bits: Bits, memo: Memo) -> None:
            matrix, row, column = _coordinates(sums.shape, bits)
            factors = (group.take(slot(matrix, it, term), summed) for it in (row, rows + column))
            sums.set(bits, k.multiply_add(*factors, sums.at(bits, memo)))

        for factor, is_right in ((left, False), (right, True)):
            group.each(factor.layout, functools.partial(send, factor, is_right))  # type: ignore[arg-type]
        k.barrier(False)
        k.repeat(terms, lambda term: group.each(sums.layout, functools.partial(add, term)))
        k.barrier(False)

    k.repeat(depth // terms, add_terms)
    return elementwise(addend.dtype, lambda it: it, [sums])


class Units:
    """Which of a kernel's products go to the matrix units, as far as workgroup memory reaches."""

    shape: Any  # of the units' matrices, if there are such products

    def __init__(self, program: Program, group: Workgroup) -> None:
        self.group, self._band_length = group, 0
        self.dots: set[Operation] = set()
        self._dtype: torch.dtype | None = None
        self._tiles: dict[Any, Any] = {}
        for dot in (it for it in program.operations if it.name == "tt.dot" and group.traits["plans_for_gpu"]):
            left, right, sums = (program.types[it] for it in dot.operands)
            takes = (
                left.dtype == right.dtype
                and left.dtype in (torch.half, torch.bfloat16)
                and sums.dtype == torch.float32
            )
            if (
                takes
                and len(left.shape) == 2
                and self._dtype in (None, left.dtype)
                and self._fits(left.dtype, *left.shape, right.shape[1])
            ):
                self.dots.add(dot)
        if self.dots:
            self.shape.declare()

    def _fits(self, dtype: torch.dtype, rows: int, depth: int, columns: int) -> bool:
        unit, group = k.UnitShape(dtype), self.group
        if (
            not unit.rows
            or rows % unit.rows
            or columns % unit.columns
            or depth % unit.depth
            or rows * columns > _MOST_SUMS * group.threads
        ):
            return False
        band = max(unit.rows * columns, self._band_length)
        tiles = sum(max(unit.tile_bytes(it, depth), unit.tile_bytes(depth, it)) for it in (rows, columns))
        needed = tiles + 4 * (band - self._band_length)
        if needed > group.free_shared_bytes:
            return False
        group.free_shared_bytes -= needed
        self.shape, self._dtype, self._band_length = unit, dtype, band
        return True

    @functools.cached_property
    def band(self) -> Any:
        """Room for one row of matrices of sums."""
        return k.LocalArray(torch.float32, self._band_length, True)

    def tile(self, dot: Operation, side: int, rows: int, length: int) -> Any:
        if (dot, side, rows) not in self._tiles:
            self._tiles[dot, side, rows] = k.SharedTile(self.shape, rows, length)
        return self._tiles[dot, side, rows]


class UnitSums:
    """They start as zeros, and stay on the units from one product to the next."""

    def __init__(self, units: Units, shape: tuple[int, ...]) -> None:
        self._units, self._shape = units, shape
        unit = self._unit = units.shape
        self._block, subgroups = [shape[0] // unit.rows, shape[1] // unit.columns], [1, 1]
        while math.prod(subgroups) < units.group.threads // unit.threads and max(self._block) > 1:
            dim = (
                int(self._block[1] * unit.columns > self._block[0] * unit.rows or self._block[0] == 1)
                if self._block[1] > 1
                else 0
            )
            self._block[dim], subgroups[dim] = self._block[dim] // 2, subgroups[dim] * 2
        number = k.subgroup_index()
        self._is_spare = number >= math.prod(subgroups)
        self._place = number >> log2(subgroups[1]) & subgroups[0] - 1, number & subgroups[1] - 1
        self._sums = k.Fragments(_SUMS, math.prod(self._block))
        self._sums.clear()

    def _layout_of(self, factor: Block) -> tuple[Layout, int]:
        """One whose packs fill a tile's, and the dim along which they lie."""
        count = log2(self._unit.width)
        for dim in (1, 0):
            if factor.layout and [factor.layout[it] for it in bits_of_dim(factor.shape, dim)[:count]] == [
                Label(False, it) for it in range(count)
            ]:
                return factor.layout, dim
        return self._units.group.layout_for(factor.shape, 1, self._unit.width), 1

    def _share(self, dot: Operation, side: int, factor: Block) -> tuple[Any, bool]:
        """Its tile, and whether that one's rows run along k."""
        group, (layout, dim) = self._units.group, self._layout_of(factor)
        (factor,), tile = (
            group.fitted([factor], layout),
            self._units.tile(dot, side, factor.shape[1 - dim], factor.shape[dim]),
        )
        along = bits_of_dim(factor.shape, dim)[: log2(self._unit.width)]

        def put(lanes: list[Bits], memo: Memo) -> None:
            pack = factor.pack(lanes[0], along) or k.Pack(
                factor.dtype, [factor.unrounded(it, memo) for it in lanes]
            )
            place = _coordinates(factor.shape, lanes[0])[1:]
            k.when(group.is_first_holder(layout), lambda: tile.put(place[1 - dim], place[dim], pack))

        group.each_pack(layout, put, self._unit.width)
        return tile, dim != side

    def add_product(self, dot: Operation, left: Block, right: Block) -> None:
        (lefts, left_along_k), (rights, right_along_k) = (
            self._share(dot, _LEFT, left),
            self._share(dot, _RIGHT, right),
        )
        (height, width), unit = self._block, self._unit

        def step(number: Value) -> None:
            columns, row = k.Fragments(_RIGHT, width), k.Fragments(_LEFT, 1)
            for j in range(width):
                columns.load(
                    j, rights, (self._place[1] * width + j) * unit.columns, number * unit.depth, right_along_k
                )
            for i in range(height):
                row.load(
                    0, lefts, (self._place[0] * height + i) * unit.rows, number * unit.depth, left_along_k
                )
                for j in range(width):
                    self._sums.add_product(i * width + j, row, 0, columns, j)

        k.barrier(False)
        k.each_step(left.shape[1] // unit.depth, step)
        k.barrier(False)

    def plus(self, addend: Block) -> Block:
        """The sums leave the units through workgroup memory, a band of rows at a time."""
        group, band, unit, (height, width) = self._units.group, self._units.band, self._unit, self._block
        result, length = (
            Held(self._shape, torch.float32, group.layout_for(self._shape)),
            unit.rows * self._shape[1],
        )
        for number in range(self._shape[0] // unit.rows):

            def send(row: int = number % height) -> None:
                for j in range(width):
                    self._sums.store(
                        row * width + j,
                        unit,
                        band,
                        (self._place[1] * width + j) * unit.columns,
                        self._shape[1],
                    )

            def receive(bits: Bits, memo: Memo, number: int = number) -> None:
                low, high = bits[: log2(length)], bits[log2(length) :]
                if all(it == number >> place & 1 for place, it in enumerate(high) if isinstance(it, int)):
                    k.when(
                        k.convert(number_of(high), torch.int32).equals(number),
                        lambda: result.set(bits, band[number_of(low)]),
                    )

            k.when(self._place[0].equals(number // height) & ~self._is_spare, send)
            k.barrier(False)
            group.each(result.layout, receive)
            k.barrier(False)
        return elementwise(torch.float32, lambda sums, it: sums + it, [result, addend])
