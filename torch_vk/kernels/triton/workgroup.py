"""How a program deals its blocks to a workgroup's threads, and moves them between layouts."""

import functools
import math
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
    Layout,
    Memo,
    Shape,
    Value,
    bits_of_dim,
    compute_type,
    log2,
    number_of,
    renumbered,
)
from torch_vk.kernels.triton.program import Program

PACK_BYTES = 16
_MOST_LANES = 8
_MOST_UNROLLED = 8  # packs of a thread. More are in an array that a loop indexes.
_EXCHANGE_WORDS = 1024


def lanes_for(program: Program) -> int:
    """The elements of a pack, on a GPU."""
    sizes = (it.pointee.itemsize for it in program.types if it.pointee and it.shape)
    return min(PACK_BYTES // min(sizes, default=PACK_BYTES), _MOST_LANES)


def threads_for(program: Program) -> tuple[int, int]:
    """On a software renderer, and on a GPU."""
    return min(max(program.largest // 16, 8), 64), min(
        max(program.largest // (2 * lanes_for(program)), 64), 256
    )


def words_of(value: Value, dtype: torch.dtype) -> list[Value]:
    pack = k.Pack(dtype, [value])
    return [pack.word(it) for it in range(math.ceil(dtype.itemsize / 4))]


class Workgroup:
    def __init__(self, program: Program, traits: dict[str, Any]) -> None:
        self.traits, self.thread = traits, k.thread_index()
        self.threads = threads_for(program)[traits["plans_for_gpu"]]
        self.lanes = lanes_for(program) if traits["plans_for_gpu"] else 1
        emulates = not traits["native_float64"] and any(it.dtype == torch.float64 for it in program.types)
        self._most_unrolled = _MOST_UNROLLED if traits["plans_for_gpu"] and not emulates else 1
        self.exchange_words = min(
            4 * max(program.largest, self.threads), _EXCHANGE_WORDS * (1 if program.largest <= 1 << 14 else 2)
        )
        self.free_shared_bytes = traits["shared_bytes"] - 4 * self.exchange_words

    def layout_for(self, shape: Shape, fastest: int | None = None, lanes: int = 0) -> Layout:
        """Packs lie along one dim, and neighbouring threads take neighbouring packs."""
        if not shape:
            return ()
        along, count = (
            list(bits_of_dim(shape, len(shape) - 1 if fastest is None else fastest)),
            log2(math.prod(shape)),
        )
        order = along + [it for it in range(count) if it not in along]
        low = log2(lanes) if lanes else max(min(log2(self.lanes), len(along), count - log2(self.threads)), 0)
        high = low + log2(self.threads)
        labels = [Label(True, it - low) if low <= it < high else Label(False, it) for it in range(count)]
        return renumbered([labels[order.index(it)] for it in range(count)])

    def nearest_layout(self, *blocks: Block) -> Layout:
        return next((it.layout for it in blocks if it.layout is not None), self.layout_for(blocks[0].shape))

    def bits(self, layout: Layout, registers: dict[Label, Bit]) -> Bits:
        return tuple((self.thread, it.bit) if it.in_thread else registers[it] for it in layout)

    def is_first_holder(self, layout: Layout) -> Value:
        spare = self.threads - 1 - sum(1 << it.bit for it in layout if it.in_thread)
        return (self.thread & spare).equals(0)

    def count_through(self, labels: Sequence[Label], body: Callable[[dict[Label, Bit]], None]) -> None:
        """Runs `body` for each setting of these bits."""
        if 1 << len(labels) > self._most_unrolled:
            k.repeat(
                1 << len(labels),
                lambda number: body({it: (number, place) for place, it in enumerate(labels)}),
            )
            return
        for setting in settings_of(labels):
            body(setting)

    def each_pack(self, layout: Layout, body: Callable[[list[Bits], Memo], None], lanes: int = 0) -> None:
        registers, low = sorted(it for it in layout if not it.in_thread), log2(lanes or self.lanes)
        self.count_through(
            registers[low:],
            lambda step: body([self.bits(layout, step | it) for it in settings_of(registers[:low])], {}),
        )

    def each(self, layout: Layout, body: Callable[[Bits, Memo], None]) -> None:
        def each_lane(lanes: list[Bits], memo: Memo) -> None:
            for bits in lanes:
                body(bits, memo)

        self.each_pack(layout, each_lane)

    def fitted(self, blocks: Sequence[Block], layout: Layout) -> list[Block]:
        """The same blocks, which each thread can evaluate at its elements of this layout."""

        @functools.cache
        def fit(block: Block, labels: Layout) -> Block:
            if isinstance(block, Held) and not block.suits(labels):
                return self.gathered(
                    block, block.shape, renumbered(labels), lambda bits, memo: number_of(bits)
                )
            return block if block.is_free else block.rebuilt(labels, fit)

        return [fit(it, layout) for it in blocks]

    def assign(self, targets: Sequence[Held], blocks: Sequence[Block]) -> None:
        """All at once: the blocks may read the targets."""
        sources = [
            self.fitted([block], target.layout)[0] for target, block in zip(targets, blocks, strict=True)
        ]
        if len(targets) > 1:
            sources = [self.held(it, target.layout) for target, it in zip(targets, sources, strict=True)]
        for target, source in zip(targets, sources, strict=True):
            self._copy(target, source)

    def _copy(self, target: Held, source: Block) -> None:
        self.each(target.layout, lambda bits, memo: target.set(bits, source.at(bits, memo)))

    def held(self, block: Block, layout: Layout | None = None) -> Held:
        result = Held(block.shape, block.dtype, self.nearest_layout(block) if layout is None else layout)
        self.assign([result], [block])
        return result

    @functools.cached_property
    def _exchange(self) -> Any:
        return k.LocalArray(torch.uint32, self.exchange_words, True)

    def room_for(self, dtype: torch.dtype) -> int:
        return self.exchange_words // math.ceil(dtype.itemsize / 4)

    def put(self, place: Value, value: Value, dtype: torch.dtype) -> None:
        """Into workgroup memory. A barrier must come between that and `take`, and after the last `take`."""
        for number, word in enumerate(words_of(value, compute_type(dtype))):
            self._exchange[place + number * self.room_for(dtype)] = word

    def take(self, place: Value, dtype: torch.dtype) -> Value:
        words = [self._exchange[place + it] for it in range(0, self.exchange_words, self.room_for(dtype))]
        return k.Pack.of_words(compute_type(dtype), words)[0]

    def from_threads(self, value: Value, dtype: torch.dtype, threads: Sequence[Value]) -> list[Value]:
        self.put(self.thread, value, dtype)
        k.barrier(False)
        taken = [self.take(it, dtype) for it in threads]
        k.barrier(False)
        return taken

    def gathered(
        self, source: Block, shape: Shape, layout: Layout, number: Callable[[Bits, Memo], Value]
    ) -> Held:
        """Each element is the source's of that number. A large source passes through in parts."""
        own = self.nearest_layout(source)
        (source,), result, room = (
            self.fitted([source], own),
            Held(shape, source.dtype, layout),
            self.room_for(source.dtype),
        )

        def move(part: Value) -> None:
            def send(bits: Bits, memo: Memo) -> None:
                place, value = k.convert(number_of(bits), torch.int32) - part * room, source.at(bits, memo)
                k.when(
                    self.is_first_holder(own) & k.is_within(place, room),
                    lambda: self.put(place, value, source.dtype),
                )

            def receive(bits: Bits, memo: Memo) -> None:
                place = k.convert(number(bits, memo), torch.int32) - part * room
                k.when(k.is_within(place, room), lambda: result.set(bits, self.take(place, source.dtype)))

            for labels, step in ((own, send), (layout, receive)):
                self.each(labels, step)
                k.barrier(False)

        parts = math.prod(source.shape) // room
        k.repeat(parts, move) if parts > 1 else move(0)
        return result


def settings_of(labels: Sequence[Label]) -> list[dict[Label, Bit]]:
    return [
        {it: number >> place & 1 for place, it in enumerate(labels)} for number in range(1 << len(labels))
    ]
