"""Triton's tensors. Every size is a power of two, so an element's number is a row of bits, the lowest first.
A view only picks and reorders those bits. A layout says of each whether it is a bit of the thread's number,
or of a register's. Threads that differ only in other bits hold copies."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch

from torch_vk._C import kernels as k

Value: TypeAlias = Any
Shape = tuple[int, ...]
Strides = tuple[int | None, ...]  # of the numbers along each dim, where they are known


class Label(NamedTuple):
    in_thread: bool  # or else among a thread's registers
    bit: int


Layout = tuple[Label, ...]
Bit: TypeAlias = int | tuple[Value, int]  # a constant, or one bit of a Value
Bits = tuple[Bit, ...]
Memo = dict[Any, Value]  # of what has been computed in the current scope


def log2(size: int) -> int:
    return size.bit_length() - 1


def bits_of_dim(shape: Shape, dim: int) -> range:
    return range(log2(math.prod(shape[dim + 1 :])), log2(math.prod(shape[dim:])))


def number_of(bits: Sequence[Bit]) -> Value:
    total: Value = sum(bit << place for place, bit in enumerate(bits) if isinstance(bit, int))
    moving = [(place, *bit) for place, bit in enumerate(bits) if not isinstance(bit, int)]
    for _, stretch in itertools.groupby(
        enumerate(moving), lambda it: (id(it[1][1]), it[1][0] - it[0], it[1][2] - it[0])
    ):
        (place, source, lowest), *rest = (it for _, it in stretch)
        total = ((source >> lowest & (2 << len(rest)) - 1) << place) + total
    return total


def renumbered(labels: Sequence[Label]) -> Layout:
    registers = sorted(it for it in labels if not it.in_thread)
    return tuple(it if it.in_thread else Label(False, registers.index(it)) for it in labels)


def compute_type(dtype: torch.dtype) -> torch.dtype:
    return (
        dtype
        if dtype.itemsize >= 4 or dtype == torch.bool
        else torch.float32
        if dtype.is_floating_point
        else torch.int32
    )


class Block:
    """By itself, a formula over an element's number, which any thread can evaluate."""

    layout: Layout | None = None  # in which its elements are nearest
    is_free = True  # it reads no registers, so it suits every layout
    # For pointers in a loop: a layout, and the address of each pack of it.
    pack_starts: tuple[Layout, Callable[[Bits], Value]] | None = None

    def __init__(
        self, shape: Shape, dtype: torch.dtype, formula: Any = None, strides: Strides | None = None
    ) -> None:
        self.shape, self.dtype, self._formula = shape, dtype, formula
        self.strides = tuple(
            0 if size == 1 else it for size, it in zip(shape, strides or [None] * len(shape), strict=True)
        )

    def at(self, bits: Bits, memo: Memo) -> Value:
        if (self, bits) not in memo:
            memo[self, bits] = self._evaluate(bits, memo)
        return memo[self, bits]

    def _evaluate(self, bits: Bits, memo: Memo) -> Value:
        return self._formula(bits)

    def unrounded(self, bits: Bits, memo: Memo) -> Value:
        """For a store, which rounds anyway."""
        return self.at(bits, memo)

    def pack(self, bits: Bits, along: Sequence[int]) -> Any:
        """The elements that differ from this one in those bits, if they lie together as they were loaded."""
        return None

    def rebuilt(self, labels: Layout, fit: Callable[["Block", Layout], "Block"]) -> "Block":
        """With each of its operands fitted to its own share of the labels."""
        return self


class Uniform(Block):
    """A scalar, or a block of copies of one. All threads have it."""

    def __init__(self, shape: Shape, dtype: torch.dtype, value: Value, constant: Any = None) -> None:
        super().__init__(shape, dtype, lambda bits: value, (0,) * len(shape))
        self.value, self.constant = value, constant


class Elementwise(Block):
    def __init__(
        self, dtype: torch.dtype, formula: Any, operands: Sequence[Block], strides: Strides | None = None
    ) -> None:
        super().__init__(operands[0].shape, dtype, formula, strides)
        self.operands, self.is_free = operands, all(it.is_free for it in operands)
        self.layout = next((it.layout for it in operands if it.layout is not None), None)

    def _evaluate(self, bits: Bits, memo: Memo) -> Value:
        return k.cast(self.unrounded(bits, memo), self.dtype)

    def unrounded(self, bits: Bits, memo: Memo) -> Value:
        return self._formula(*[it.at(bits, memo) for it in self.operands])

    def rebuilt(self, labels: Layout, fit: Callable[[Block, Layout], Block]) -> Block:
        return Elementwise(self.dtype, self._formula, [fit(it, labels) for it in self.operands], self.strides)


def elementwise(
    dtype: torch.dtype, formula: Any, operands: Sequence[Block], strides: Strides | None = None
) -> Block:
    block = Elementwise(dtype, formula, operands, strides)
    return (
        Uniform(block.shape, dtype, block.at((), {}))
        if all(isinstance(it, Uniform) for it in operands)
        else block
    )


class View(Block):
    """`picks` has, for each bit of the source's numbers, the bit of this block's that it is."""

    def __init__(self, shape: Shape, source: Block, picks: Sequence[int], strides: Strides | None) -> None:
        super().__init__(shape, source.dtype, None, strides)
        self.source, self.picks, self.is_free = source, picks, source.is_free
        if source.layout is not None and math.prod(shape) == math.prod(source.shape):
            self.layout = tuple(source.layout[picks.index(it)] for it in range(len(picks)))

    def _picked(self, bits: Any) -> Any:
        return tuple(bits[it] for it in self.picks)

    def _evaluate(self, bits: Bits, memo: Memo) -> Value:
        return self.source.at(self._picked(bits), memo)

    def pack(self, bits: Bits, along: Sequence[int]) -> Any:
        if all(it in self.picks for it in along):
            return self.source.pack(self._picked(bits), [self.picks.index(it) for it in along])
        return None

    def rebuilt(self, labels: Layout, fit: Callable[[Block, Layout], Block]) -> Block:
        return View(self.shape, fit(self.source, self._picked(labels)), self.picks, self.strides)


def view(source: Block, shape: Shape, picks: Sequence[int], strides: Strides | None = None) -> Block:
    if isinstance(source, Uniform):
        return Uniform(shape, source.dtype, source.value, source.constant)
    return View(shape, source, picks, strides)


class Held(Block):
    """In registers. With a `width`, as packs of so many elements, just as they lay in memory."""

    layout: Layout
    is_free = False

    def __init__(self, shape: Shape, dtype: torch.dtype, layout: Layout, width: int = 0) -> None:
        super().__init__(shape, dtype)
        self.layout, self._width = layout, width
        self._register_bits = [layout.index(it) for it in sorted(it for it in layout if not it.in_thread)]
        count = 1 << len(self._register_bits)
        self._registers = (
            k.PackArray(dtype, count // width) if width else k.LocalArray(compute_type(dtype), count, False)
        )

    def _number(self, bits: Bits, part: slice = slice(None)) -> Value:
        return number_of([bits[it] for it in self._register_bits[part]])

    def _evaluate(self, bits: Bits, memo: Memo) -> Value:
        if not self._width:
            return self._registers[self._number(bits)]
        return self.pack_holding(bits)[self._number(bits, slice(log2(self._width)))]

    def pack_holding(self, bits: Bits) -> Any:
        return self._registers[self._number(bits, slice(log2(self._width), None))]

    def pack(self, bits: Bits, along: Sequence[int]) -> Any:
        is_whole = self._width == 1 << len(along) and list(along) == self._register_bits[: len(along)]
        return self.pack_holding(bits) if is_whole else None

    def set(self, bits: Bits, value: Value) -> None:
        self._registers[self._number(bits)] = value

    def suits(self, labels: Layout) -> bool:
        return all(
            own == it if own.in_thread else not it.in_thread
            for own, it in zip(self.layout, labels, strict=True)
        )


def fold(combine: Callable[[Any, Any], Any], items: Sequence[Any]) -> Any:
    """In order, as a tree."""
    half = len(items) // 2
    return (
        functools.reduce(combine, [fold(combine, it) for it in (items[:half], items[half:])])
        if half
        else items[0]
    )
