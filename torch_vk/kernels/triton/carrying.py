"""Values that pass out of a branch, or from one round of a loop to the next."""

from collections.abc import Sequence
from typing import Any

import torch

from torch_vk._C import kernels as k
from torch_vk.kernels.triton.blocks import Block, Held, Uniform, compute_type, elementwise
from torch_vk.kernels.triton.memory import Memory
from torch_vk.kernels.triton.program import Type
from torch_vk.kernels.triton.workgroup import Workgroup


class Carried:
    def __init__(self, group: Workgroup, types: Sequence[Type], firsts: Sequence[Block] = ()) -> None:
        self._group, self._types = group, types
        layouts = [group.nearest_layout(it) for it in firsts] or [group.layout_for(it.shape) for it in types]
        self._places: list[Any] = [
            Held(it.shape, it.dtype, layout) if layout else k.Variable(k.convert(0, compute_type(it.dtype)))
            for it, layout in zip(types, layouts, strict=True)
        ]
        if firsts:
            self.set(firsts)

    def get(self) -> list[Block]:
        pairs = zip(self._places, self._types, strict=True)
        return [
            place if isinstance(place, Held) else Uniform(it.shape, it.dtype, place.get())
            for place, it in pairs
        ]

    def set(self, blocks: Sequence[Block]) -> None:
        pairs = list(zip(self._places, blocks, strict=True))
        numbers = [(place, it.at((), {})) for place, it in pairs if not isinstance(place, Held)]
        changed = [(place, it) for place, it in pairs if isinstance(place, Held) and place is not it]
        self._group.assign([place for place, _ in changed], [it for _, it in changed])
        for place, number in numbers:
            place.set(number)


class Advancing:
    """A block to which each round adds one number, as with a product's pointers. Only the sum is carried."""

    def __init__(self, memory: Memory, first: Block, pointee: torch.dtype | None) -> None:
        self._first, self._step = first, pointee.itemsize if pointee else 1
        self._starts = memory.starts_before_loop(first, pointee) if pointee else None
        self._sum = k.Variable(k.convert(0, compute_type(first.dtype)))

    def get(self) -> Block:
        first, so_far, starts = self._first, self._sum.get(), self._starts
        block = elementwise(first.dtype, lambda it: it + so_far, [first], first.strides)
        if starts:
            block.pack_starts = starts[0], lambda bits: starts[1](bits) + so_far
        return block

    def advance(self, by: Any) -> None:
        self._sum.set(self._sum.get() + k.convert(by.value, compute_type(self._first.dtype)) * self._step)
