"""Reductions and scans along one dim, with the user's function."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from torch_vk._C import kernels as k
from torch_vk.kernels.triton.blocks import (
    Bit,
    Bits,
    Block,
    Held,
    Label,
    Memo,
    Uniform,
    Value,
    bits_of_dim,
    compute_type,
    fold,
    log2,
    number_of,
    renumbered,
)
from torch_vk.kernels.triton.workgroup import Workgroup, settings_of

State = list[Value]
Combine = Callable[[State, State], State]
_BITS_AT_ONCE = 3  # of threads that merge through workgroup memory


def _chosen(condition: Value, first: State, second: State) -> State:
    return [k.select(condition, *it) for it in zip(first, second, strict=True)]


def _across_threads(
    group: Workgroup, state: State, dtypes: list[Any], bits: list[int], combine: Combine
) -> State:
    """All of them merge in the same order, and so get the same result."""
    for bit in (it for it in bits if 1 << it < group.traits["shuffle_width"]):
        others, is_first = (
            [k.swap_with_neighbour(it, 1 << bit) for it in state],
            (group.thread & 1 << bit).equals(0),
        )
        state = combine(_chosen(is_first, state, others), _chosen(is_first, others, state))
    far = [it for it in bits if 1 << it >= group.traits["shuffle_width"]]
    for some in (far[it : it + _BITS_AT_ONCE] for it in range(0, len(far), _BITS_AT_ONCE)):
        first = group.thread & ~sum(1 << it for it in some)
        threads = [
            first + sum((number >> place & 1) << it for place, it in enumerate(some))
            for number in range(1 << len(some))
        ]
        taken = [group.from_threads(it, dtype, threads) for it, dtype in zip(state, dtypes, strict=True)]
        state = fold(combine, [list(it) for it in zip(*taken, strict=True)])
    return state


def reduce(group: Workgroup, blocks: Sequence[Block], dim: int, combine: Combine) -> list[Block]:
    shape, layout, dtypes = blocks[0].shape, group.nearest_layout(*blocks), [it.dtype for it in blocks]
    blocks, along = group.fitted(blocks, layout), bits_of_dim(shape, dim)
    kept = [it for place, it in enumerate(layout) if place not in along]
    registers, low = sorted(layout[it] for it in along if not layout[it].in_thread), log2(group.lanes)
    results = [Held(shape[:dim] + shape[dim + 1 :], it, renumbered(kept)) for it in dtypes]

    def reduce_row(row: dict[Label, Bit]) -> None:
        totals = [k.Variable(k.convert(0, compute_type(it))) for it in dtypes]

        def absorb(step: dict[Label, Bit]) -> None:
            memo: Memo = {}
            places = [group.bits(layout, row | step | it) for it in settings_of(registers[:low])]
            part, number = (
                fold(combine, [[it.at(bits, memo) for it in blocks] for bits in places]),
                number_of(list(step.values())),
            )
            if not isinstance(number, int):
                part = _chosen(number.equals(0), part, combine([it.get() for it in totals], part))
            elif number > 0:
                part = combine([it.get() for it in totals], part)
            for total, it in zip(totals, part, strict=True):
                total.set(it)

        group.count_through(registers[low:], absorb)
        threads = [layout[it].bit for it in along if layout[it].in_thread]
        for result, it in zip(
            results,
            _across_threads(group, [it.get() for it in totals], dtypes, threads, combine),
            strict=True,
        ):
            result.set(group.bits(tuple(kept), row), it)

    group.count_through(sorted(it for it in kept if not it.in_thread), reduce_row)
    return [it if kept else Uniform(it.shape, it.dtype, it.at((), {})) for it in results]


def scan(group: Workgroup, blocks: Sequence[Block], dim: int, reverse: bool, combine: Combine) -> list[Block]:
    """Each round joins an element to the one that is twice as far back as in the last (Hillis and Steele)."""
    shape, layout = blocks[0].shape, group.nearest_layout(*blocks)
    states, along = [group.held(it, layout) for it in blocks], bits_of_dim(shape, dim)

    def join(round_number: Value) -> None:
        distance = k.convert(1, torch.int32) << round_number

        def has_earlier(bits: Bits) -> Value:
            place = number_of([bits[it] for it in along])
            return distance < shape[dim] - place if reverse else distance <= place

        def earlier(bits: Bits, memo: Memo) -> Value:
            return number_of(bits) + k.select(
                has_earlier(bits), (distance if reverse else -distance) << along.start, 0
            )

        others = [group.gathered(it, shape, layout, earlier) for it in states]

        def update(bits: Bits, memo: Memo) -> None:
            own = [it.at(bits, memo) for it in states]
            joined = _chosen(has_earlier(bits), combine([it.at(bits, memo) for it in others], own), own)
            for state, it in zip(states, joined, strict=True):
                state.set(bits, it)

        group.each(layout, update)

    k.repeat(len(along), join)
    return list(states)
