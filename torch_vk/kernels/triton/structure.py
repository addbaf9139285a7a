"""Operations that make a block, or give it another shape."""

import math
from collections.abc import Callable
from typing import Any

import torch

from torch_vk._C import kernels as k
from torch_vk.kernels.triton import arithmetic
from torch_vk.kernels.triton.blocks import (
    Bits,
    Block,
    Memo,
    Uniform,
    Value,
    bits_of_dim,
    compute_type,
    elementwise,
    log2,
    number_of,
    view,
)
from torch_vk.kernels.triton.program import Operation, Type
from torch_vk.kernels.triton.workgroup import Workgroup


def _constant(group: Workgroup, operation: Operation, result: Type) -> Block:
    number = arithmetic.constant(operation.attributes.get("value", "0"), result.dtype)
    return Uniform(
        result.shape,
        result.dtype,
        k.cast(k.convert(number, compute_type(result.dtype)), result.dtype),
        number,
    )


def _range(group: Workgroup, operation: Operation, result: Type) -> Block:
    start = operation.attributes["start"]
    return Block(
        result.shape, torch.int32, lambda bits: k.convert(number_of(bits) + start, torch.int32), (1,)
    )


def _reshape(group: Workgroup, operation: Operation, result: Type, source: Block) -> Block:
    if not result.shape and not isinstance(source, Uniform):
        return Uniform((), source.dtype, source.at((), {}))
    moving = iter(stride for size, stride in zip(source.shape, source.strides, strict=True) if size > 1)
    keeps_dims = [it for it in source.shape if it > 1] == [it for it in result.shape if it > 1]
    strides = tuple(next(moving) if it > 1 else 0 for it in result.shape) if keeps_dims else None
    return view(source, result.shape, range(log2(math.prod(source.shape))), strides)


def _broadcast(group: Workgroup, operation: Operation, result: Type, source: Block) -> Block:
    dims = [dim for dim, size in enumerate(source.shape) if size > 1]
    return view(
        source,
        result.shape,
        sorted(it for dim in dims for it in bits_of_dim(result.shape, dim)),
        source.strides or None,
    )


def _transpose(group: Workgroup, operation: Operation, result: Type, source: Block) -> Block:
    order = operation.attributes["order"]
    picks = [it for dim in reversed(range(len(order))) for it in bits_of_dim(result.shape, order.index(dim))]
    return view(source, result.shape, picks, tuple(source.strides[it] for it in order))


def _join(group: Workgroup, operation: Operation, result: Type, first: Block, second: Block) -> Block:
    """The bit that chooses between them is the lowest, or for `cat` the highest."""
    count = log2(math.prod(result.shape))
    place = count - 1 if operation.name == "tt.cat" else 0
    is_second = Block(result.shape, torch.bool, lambda bits: k.convert(number_of([bits[place]]), torch.bool))
    halves = [view(it, result.shape, [bit for bit in range(count) if bit != place]) for it in (second, first)]
    return elementwise(result.dtype, k.select, [is_second, *halves])


def _split(group: Workgroup, operation: Operation, result: Type, source: Block) -> list[Block]:
    layout = group.layout_for(result.shape)

    def half(lowest: int) -> Block:
        return group.gathered(source, result.shape, layout, lambda bits, memo: number_of((lowest, *bits)))

    halves = half(0), half(1)
    return [it if layout else Uniform(result.shape, it.dtype, it.at((), {})) for it in halves]


def _gather(group: Workgroup, operation: Operation, result: Type, source: Block, indices: Block) -> Block:
    dim, layout = operation.attributes["axis"], group.nearest_layout(indices)
    (indices,), own = group.fitted([indices], layout), bits_of_dim(result.shape, dim)

    def number(bits: Bits, memo: Memo) -> Value:
        index, size = indices.at(bits, memo), source.shape[dim]
        k.check_index(index, size)
        outer = k.convert(number_of(bits[own.stop :]), torch.int32) * size + (
            k.convert(index, torch.int32) & size - 1
        )
        return (outer << own.start) + number_of(bits[: own.start])

    return group.gathered(source, result.shape, layout, number)


OPERATIONS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("arith.constant", "ub.poison"), _constant),
    **dict.fromkeys(("tt.reshape", "tt.expand_dims", "tt.unsplat"), _reshape),
    **dict.fromkeys(("tt.broadcast", "tt.splat"), _broadcast),
    **dict.fromkeys(("tt.join", "tt.cat"), _join),
    **{"tt.make_range": _range, "tt.trans": _transpose, "tt.split": _split, "tt.gather": _gather},
}
