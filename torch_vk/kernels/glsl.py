"""A user's own compute shader, called with tensors."""

import array
import math
import numbers
import struct
from collections.abc import Sequence
from typing import Any

import torch

from torch_vk import _C
from torch_vk.kernels.reflection import Member, Reflection

_NAME = "compile_shader"
_MOST_GROUPS_ACROSS = 65535  # along the second and third axes
_ASSUMED_ROUNDS = 64  # of a shader's loops, for the watchdog, until timing knows better
# The feature of the device that each of SPIR-V's capabilities needs.
_CAPABILITIES = {
    **dict.fromkeys(("Shader", "PhysicalStorageBufferAddresses", "GroupNonUniform"), ""),
    **{"Float64": "float64", "Float16": "float16", "Int64": "int64", "Int64Atomics": "atomic64"},
    **dict.fromkeys(("StorageBuffer8BitAccess", "StorageBuffer16BitAccess"), "narrow_storage"),
    **{
        f"GroupNonUniform{it}": "subgroups"
        for it in ("Arithmetic", "Shuffle", "ShuffleRelative", "Vote", "Ballot")
    },
    "AtomicFloat32AddEXT": "float_atomics",
}
_LETTERS = {
    torch.int32: "i",
    torch.uint32: "I",
    torch.int64: "q",
    torch.uint64: "Q",
    torch.float32: "f",
    torch.float64: "d",
}


def _check_buffer(member: Member, tensor: Any) -> None:
    if not isinstance(tensor, torch.Tensor) or not tensor.is_vk:
        found = f"one on {tensor.device}" if isinstance(tensor, torch.Tensor) else type(tensor).__name__
        raise TypeError(f"{_NAME}: {member.name} must be a tensor on vk, but got {found}")
    if member.dtype not in (None, tensor.dtype, tensor.dtype.to_real()):
        raise TypeError(
            f"{_NAME}: {member.name} holds {member.dtype}, but got {tensor.dtype}; cast it, or view() it"
        )
    if tensor.layout != torch.strided or not tensor.is_contiguous() or tensor.is_conj() or tensor.is_neg():
        raise ValueError(f"{_NAME}: {member.name} must be contiguous, and not a conjugate or negative view")
    if tensor.storage_offset() * tensor.itemsize % member.alignment:
        raise ValueError(
            f"{_NAME}: the shader takes {member.name} to be aligned to {member.alignment} bytes, "
            "and this view is not. Pass a clone(), or lower its buffer_reference_align."
        )


def _pack_numbers(member: Member, given: Any, into: bytearray) -> None:
    assert member.dtype is not None
    each = list(given) if isinstance(given, Sequence) and member.count > 1 else [given]
    kind = numbers.Real if member.dtype.is_floating_point else numbers.Integral
    if len(each) != member.count or not all(isinstance(it, kind) for it in each):
        raise TypeError(f"{_NAME}: {member.name} takes {member.count} of {member.dtype}, but got {given!r}")
    try:
        struct.pack_into(f"<{member.count}{_LETTERS[member.dtype]}", into, member.offset, *each)
    except (struct.error, OverflowError):
        raise ValueError(f"{_NAME}: {given!r} does not fit {member.name}, which is {member.dtype}") from None


class Shader:
    """What `compile_shader` returns."""

    def __init__(self, source: str) -> None:
        self._source = source.removeprefix("\ufeff")
        try:
            assembly = _C.kernels.disassemble("shader", self._source)
        except ValueError as error:
            raise SyntaxError(f"{_NAME}: the source does not compile:\n{error}") from None
        self._facts = Reflection(assembly)
        if self._facts.has_descriptors:
            raise ValueError(
                f"{_NAME}: a shader has no bindings. Pass tensors as buffer references in its push constants."
            )
        ends = (
            it.offset + (it.dtype.itemsize * it.count if it.dtype and it.count else 8)
            for it in self._facts.members
        )
        self._push_bytes = 4 * math.ceil(max(ends, default=0) / 4)
        self._pipelines: dict[int, Any] = {}
        self._on(torch.vk.current_device())

    def _on(self, device: int) -> Any:
        if device not in self._pipelines:
            facts, traits = self._facts, _C.kernels.traits(device) | {"": True}
            if lacking := sorted(
                it for it in facts.capabilities if not traits.get(_CAPABILITIES.get(it, it))
            ):
                raise NotImplementedError(f"{_NAME}: vk:{device} does not offer {', '.join(lacking)}")
            for wanted, limit, what in (
                (self._push_bytes, "push_bytes", "bytes of push constants"),
                (facts.shared_bytes, "shared_bytes", "bytes of shared memory"),
                (math.prod(facts.local_size), "most_threads", "threads in a workgroup"),
            ):
                if wanted > traits[limit]:
                    raise ValueError(
                        f"{_NAME}: the shader has {wanted} {what}, and vk:{device} allows {traits[limit]}"
                    )
            self._pipelines[device] = _C.kernels.Shader(device, "shader", self._source), traits["most_groups"]
        return self._pipelines[device]

    def _groups_for(self, threads: Any, most: int) -> list[int]:
        counts = list(threads) if isinstance(threads, Sequence) else [threads]
        if not 1 <= len(counts) <= 3 or not all(
            isinstance(it, numbers.Integral) and int(it) >= 0 for it in counts
        ):
            raise ValueError(f"{_NAME}: threads must be one to three whole numbers, but got {threads!r}")
        groups = [
            -(-int(count) // size)
            for count, size in zip([*counts, 1, 1], self._facts.local_size, strict=False)
        ]
        if groups[0] > most or max(groups[1:]) > _MOST_GROUPS_ACROSS:
            raise ValueError(
                f"{_NAME}: {groups} workgroups exceed the device's {[most, *[_MOST_GROUPS_ACROSS] * 2]}"
            )
        return groups

    @torch.compiler.disable
    def __call__(self, *arguments: Any, threads: int | Sequence[int] | None = None) -> None:
        """The arguments fill the push constants in order. `threads`, by default the first tensor's elements,
        is rounded up to whole workgroups along each axis."""
        facts = self._facts
        if len(arguments) != len(facts.members):
            count, names = len(facts.members), ", ".join(it.name for it in facts.members)
            raise TypeError(
                f"{_NAME}: the shader takes {count} arguments ({names}), but got {len(arguments)}"
            )
        pushed, tensors = bytearray(self._push_bytes), {}
        for member, given in zip(facts.members, arguments, strict=True):
            if member.count:
                _pack_numbers(member, given, pushed)
            else:
                _check_buffer(member, given)
                tensors[member.offset // 4] = given, member.writes
        first = next((it for it, _ in tensors.values()), None)
        pipeline, most_groups = self._on(torch.vk.current_device() if first is None else first.device.index)
        groups = self._groups_for(
            first.numel() if threads is None and first is not None else threads, most_groups
        )
        cost = facts.length * math.prod(facts.local_size) * (_ASSUMED_ROUNDS if facts.has_loops else 1)
        if all(groups):
            # A launch that is cut into pieces would show it another count.
            pipeline.launch(
                array.array("I", pushed).tolist(), tensors, groups, 0 if facts.reads_group_count else cost
            )
