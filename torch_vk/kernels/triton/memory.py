"""Loads, stores and atomics. A pointer is an address, and each access is checked against the storages of the
parameters that it may come from."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from torch_vk._C import kernels as k
from torch_vk.kernels.triton.arithmetic import reinterpreted, unsigned
from torch_vk.kernels.triton.blocks import (
    Bits,
    Block,
    Held,
    Label,
    Layout,
    Memo,
    Uniform,
    Value,
    bits_of_dim,
    compute_type,
    log2,
    number_of,
)
from torch_vk.kernels.triton.program import WRITES, Operation, Program, walk
from torch_vk.kernels.triton.workgroup import PACK_BYTES, Workgroup

_NO_ADDRESS = -(1 << 62)
_RELAXED = 1
_AND, _OR, _XOR, _ADD, _FLOAT_ADD, _MAX, _MIN, _UNSIGNED_MAX, _UNSIGNED_MIN, _EXCHANGE = range(1, 11)
_UPDATES: dict[int, Callable[[Value, Value], Value]] = {
    **{
        _AND: operator.and_,
        _OR: operator.or_,
        _XOR: operator.xor,
        _ADD: operator.add,
        _FLOAT_ADD: operator.add,
    },
    **{_MAX: k.maximum, _MIN: k.minimum, _UNSIGNED_MAX: k.maximum, _UNSIGNED_MIN: k.minimum},
    _EXCHANGE: lambda held, given: given,
}


def _all_of(conditions: Sequence[Value]) -> Value:
    return functools.reduce(operator.and_, conditions)


def _update_atomically(address: Value, dtype: torch.dtype, update: Callable[[Value], Value]) -> Value:
    """Swaps until no other thread has come between. A narrow element takes its whole word along."""
    is_long = dtype.itemsize == 8
    cell, start = torch.int64 if is_long else torch.uint32, address if is_long else address & -4
    shift = k.convert(address & 3, torch.uint32) * 8
    mask = k.convert((1 << 8 * min(dtype.itemsize, 4)) - 1, torch.uint32) << shift

    def element_of(held: Value) -> Value:
        return reinterpreted(held if is_long else held >> shift, cell, dtype)

    seen, goes_on = k.Variable(k.Pointer(start, cell).load()), k.Variable(k.convert(1, torch.bool))

    def attempt() -> None:
        before = seen.get()
        after = reinterpreted(update(element_of(before)), dtype, cell)
        after = after if is_long else before & ~mask | after << shift & mask
        seen.set(k.call(cell, "swap_long" if is_long else "swap_word", [start, before, after]))
        goes_on.set(~seen.get().equals(before))

    k.loop_while(goes_on.get, attempt)
    return element_of(seen.get())


class Memory:
    def __init__(self, program: Program, group: Workgroup, storages: dict[int, tuple[Value, Value]]) -> None:
        """`storages` has each pointer parameter's storage: its address, and its bytes."""
        self._program, self._group, self._storages = program, group, storages
        self._unordered: set[Operation] = set()  # since the last barrier
        if program.touched_by("tt.load", "tt.atomic_rmw", "tt.atomic_cas") & program.touched_by(*WRITES):
            k.make_coherent()

    def barrier(self) -> None:
        k.barrier(True)
        self._unordered.clear()

    def _conflict(self, one: Operation, other: Operation) -> bool:
        """Whether one thread's access could meet another's. Through the same block of pointers, it cannot."""
        first, second = one.operands[0], other.operands[0]
        has_copies = self._group.threads > functools.reduce(operator.mul, self._program.types[first].shape, 1)
        are_apart = first == second and (not has_copies or one.name == other.name)
        writes = one.name in WRITES or other.name in WRITES
        return writes and not are_apart and bool(self._program.origins[first] & self._program.origins[second])

    def _order(self, access: Operation) -> None:
        if any(self._conflict(it, access) for it in self._unordered):
            self.barrier()
        self._unordered.add(access)

    def around(self, operation: Operation, body: Callable[[], None]) -> None:
        """For a branch or a loop's body, which may run never or many times."""
        before = set(self._unordered)
        if operation.name in ("scf.for", "scf.while"):
            self._unordered |= {
                it for own in operation.regions for it in walk(own) if it.name in ("tt.load", *WRITES)
            }
        body()
        self._unordered |= before

    def _is_inside(self, access: Operation, address: Value, size: int) -> Value:
        storages = [self._storages[it] for it in sorted(self._program.origins[access.operands[0]])]
        fits = [k.is_within(address - start, k.maximum(length - (size - 1), 0)) for start, length in storages]
        return functools.reduce(operator.or_, fits, k.convert(0, torch.bool)) & (
            k.convert(address, torch.int32) & size - 1
        ).equals(0)

    def _checked(
        self, access: Operation, address: Value, is_wanted: Value, action: Callable[[], None]
    ) -> None:
        size = self._program.types[access.operands[0]].pointee.itemsize

        def report() -> None:
            for origin in sorted(self._program.origins[access.operands[0]])[:1]:
                start, length = self._storages[origin]
                k.check_index(address - start >> log2(size), length >> log2(size))
            k.fault_unless(0, "a pointer is not aligned, or has no tensor")

        k.when(is_wanted, lambda: k.when(self._is_inside(access, address, size), action, report))

    def _plan(self, pointers: Block, dtype: torch.dtype) -> tuple[Layout, int, bool]:
        """The layout, how many elements may move at once, and whether they are known to be neighbours."""
        if not pointers.shape:
            return (), 1, True
        dims = [dim for dim, size in enumerate(pointers.shape) if size > 1] or [0]
        fastest = next((it for it in reversed(dims) if pointers.strides[it] == 1), dims[-1])
        layout = self._group.layout_for(pointers.shape, fastest)
        along = [layout[it] for it in bits_of_dim(pointers.shape, fastest)]
        lanes = 1 << next((place for place, it in enumerate(along) if it != Label(False, place)), len(along))
        width = (
            min(lanes, self._group.lanes, PACK_BYTES // dtype.itemsize)
            if pointers.strides[fastest] in (1, None)
            else 1
        )
        return layout, width, pointers.strides[fastest] == 1

    @staticmethod
    def _start_of(pointers: Block, lanes: list[Bits], memo: Memo, size: int, are_neighbours: bool) -> Value:
        first = pointers.at(lanes[0], memo)
        if are_neighbours or len(lanes) == 1:
            return first
        follow = [pointers.at(it, memo).equals(first + lane * size) for lane, it in enumerate(lanes) if lane]
        return k.select(_all_of(follow), first, _NO_ADDRESS)

    def starts_before_loop(
        self, pointers: Block, dtype: torch.dtype
    ) -> tuple[Layout, Callable[[Bits], Value]] | None:
        """For pointers that a loop advances together, so that each pack's address is worked out once."""
        layout, width, are_neighbours = self._plan(pointers, dtype)
        if width == 1 or not pointers.is_free:
            return None
        places = [layout.index(it) for it in sorted(it for it in layout if not it.in_thread)[log2(width) :]]
        starts = k.LocalArray(torch.int64, 1 << len(places), False)

        def note(lanes: list[Bits], memo: Memo) -> None:
            starts[number_of([lanes[0][it] for it in places])] = self._start_of(
                pointers, lanes, memo, dtype.itemsize, are_neighbours
            )

        self._group.each_pack(layout, note, width)
        return layout, lambda bits: starts[number_of([bits[it] for it in places])]

    def _each_pack(self, access: Operation, blocks: Sequence[Block], whole: Any, single: Any) -> None:
        """`blocks` are the pointers, the mask and one more. A pack that is not wholly wanted, inside and
        in one piece goes element by element."""
        dtype = self._program.types[access.operands[0]].pointee
        layout, width, are_neighbours = self._plan(blocks[0], dtype)
        known = blocks[0].pack_starts
        pointers, mask, data = self._group.fitted(blocks, layout)
        takes_part = (
            self._group.is_first_holder(layout) if access.name in WRITES else k.convert(1, torch.bool)
        )

        def move(lanes: list[Bits], memo: Memo) -> None:
            def move_one(lane: Value, bits: Bits, own: Memo) -> None:
                address, is_wanted = pointers.at(bits, own), mask.at(bits, own) & takes_part
                single(
                    lanes[0],
                    lane,
                    data.unrounded(bits, own),
                    address,
                    lambda action: self._checked(access, address, is_wanted, action),
                )

            def move_singly() -> None:
                if all(it.is_free for it in (pointers, mask, data)):
                    bits = {it: it.bit for it in layout if not it.in_thread and it.bit < log2(width)}
                    k.repeat(
                        width,
                        lambda lane: move_one(
                            lane,
                            tuple(
                                (lane, bits[it]) if it in bits else own
                                for it, own in zip(layout, lanes[0], strict=True)
                            ),
                            dict(memo),
                        ),
                    )
                    return
                for lane, own in enumerate(lanes):
                    move_one(lane, own, dict(memo))

            if width == 1:
                return move_one(0, lanes[0], memo)
            if access.name in WRITES:
                for it in lanes:
                    memo[data, it] = data.unrounded(it, memo)
            start = (
                known[1](lanes[0])
                if known and known[0] == layout
                else self._start_of(pointers, lanes, memo, dtype.itemsize, are_neighbours)
            )
            is_whole = _all_of(
                [
                    takes_part,
                    self._is_inside(access, start, width * dtype.itemsize),
                    *(mask.at(it, memo) for it in lanes),
                ]
            )
            k.when(
                is_whole,
                lambda: whole(lanes, k.Pointer(start, dtype), lambda: [data.at(it, memo) for it in lanes]),
                lambda: k.outside_main_loop(move_singly),
            )

        self._order(access)
        self._group.each_pack(layout, move, width)

    def load(
        self, access: Operation, pointers: Block, mask: Block | None = None, other: Block | None = None
    ) -> Block:
        dtype = self._program.types[access.results[0]].dtype
        layout, width, _ = self._plan(pointers, dtype)
        result = Held(pointers.shape, dtype, layout, width)

        def whole(lanes: list[Bits], start: Any, others: Any) -> None:
            result.pack_holding(lanes[0]).load(start, width)

        def single(first: Bits, lane: Value, instead: Value, address: Value, checked: Any) -> None:
            element, pack = k.Variable(k.convert(instead, compute_type(dtype))), result.pack_holding(first)
            checked(lambda: element.set(k.Pointer(address, dtype).load()))
            k.when(k.convert(lane, torch.int32).equals(0), lambda: pack.assign(k.Pack(dtype, [])))
            pack.insert(lane, element.get())

        zeros = Uniform(pointers.shape, dtype, k.convert(0, compute_type(dtype)))
        self._each_pack(access, [pointers, mask or _everywhere(pointers), other or zeros], whole, single)
        return result if layout else Uniform(pointers.shape, dtype, result.at((), {}))

    def store(self, access: Operation, pointers: Block, data: Block, mask: Block | None = None) -> None:
        def whole(lanes: list[Bits], start: Any, elements: Any) -> None:
            k.Pack(data.dtype, elements()).store(start, len(lanes))

        def single(first: Bits, lane: Value, element: Value, address: Value, checked: Any) -> None:
            checked(lambda: k.Pointer(address, data.dtype).store(element))

        self._each_pack(access, [pointers, mask or _everywhere(pointers), data], whole, single)

    def _atomically(
        self, access: Operation, address: Value, dtype: torch.dtype, first: Value, second: Value
    ) -> Value:
        """What was there. Only an unused result may be absent."""
        kind, traits = access.attributes.get("atomic_rmw_op"), self._group.traits
        is_used = self._program.uses[access.results[0]] > 0
        has_add = dtype == torch.int64 or (dtype == torch.float32 and traits["float_atomics"])
        if kind in (_ADD, _FLOAT_ADD) and has_add and not is_used:
            return k.Pointer(address, dtype).atomic_add(first)
        if kind == _ADD and dtype == torch.int32:
            return k.call(torch.uint32, "add_to_word", [address, k.convert(first, torch.uint32)])
        if dtype.itemsize == 8 and not traits["atomic64"]:
            raise access.refuse("On a device without 64-bit atomics, this atomic operation")
        if kind is None:
            bits = getattr(torch, f"int{8 * dtype.itemsize}")
            expected = reinterpreted(first, dtype, bits)
            return _update_atomically(
                address,
                dtype,
                lambda held: k.select(reinterpreted(held, dtype, bits).equals(expected), second, held),
            )
        if kind in (_UNSIGNED_MAX, _UNSIGNED_MIN):
            return _update_atomically(
                address, dtype, lambda held: _UPDATES[kind](unsigned(held, dtype), unsigned(first, dtype))
            )
        return _update_atomically(address, dtype, lambda held: _UPDATES[kind](held, first))

    def atomic(self, access: Operation, *operands: Block) -> Block:
        """The operands are pointers, and then numbers and a mask, or the expected and the new numbers."""
        group, dtype = self._group, operands[1].dtype
        layout, is_used = group.nearest_layout(*operands), self._program.uses[access.results[0]] > 0
        pointers, first, last = group.fitted([*operands, _everywhere(operands[0])][:3], layout)
        result = Held(pointers.shape, dtype, layout)

        def update(bits: Bits, memo: Memo) -> None:
            address, given, other = (it.at(bits, memo) for it in (pointers, first, last))
            is_wanted = group.is_first_holder(layout) & (other if access.name == "tt.atomic_rmw" else 1)
            result.set(bits, 0)

            def act() -> None:
                before = self._atomically(access, address, dtype, given, other)
                if is_used:
                    result.set(bits, before)

            self._checked(access, address, is_wanted, act)

        # It may take or give back a lock, for all of the workgroup's accesses.
        orders = access.attributes["sem"] != _RELAXED and (is_used or not pointers.shape)
        self.barrier() if orders else self._order(access)
        group.each(layout, update)
        if orders:
            self.barrier()
        if not is_used:
            return result
        shared = group.gathered(result, result.shape, layout, lambda bits, memo: number_of(bits))
        return shared if layout else Uniform(result.shape, dtype, shared.at((), {}))


def _everywhere(like: Block) -> Block:
    return Uniform(like.shape, torch.bool, k.convert(1, torch.bool))
