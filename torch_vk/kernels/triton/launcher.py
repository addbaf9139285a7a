"""Launches a compiled kernel."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from torch_vk._C import kernels
from torch_vk.kernels.triton.interpreter import Interpreter
from torch_vk.kernels.triton.program import WRITES, Program
from torch_vk.kernels.triton.workgroup import threads_for

_identities = itertools.count()


class Kernel:
    def __init__(self, text: bytes) -> None:
        program = self._program = Program(text)
        self._identity, self._threads, self._written = (
            next(_identities),
            threads_for(program),
            program.touched_by(*WRITES),
        )
        self._has_loops = any(it.name in ("scf.for", "scf.while") for it in program.operations)

    def launch(self, counts: list[int], arguments: Sequence[tuple[str, Any]]) -> None:
        program, tensors, numbers, known = self._program, [], [], {}
        for parameter, (name, given) in zip(program.parameters, arguments, strict=True):
            if not program.types[parameter].pointee:
                known[parameter] = given
                numbers.append(
                    (
                        given - (1 << 64) if isinstance(given, int) and given >> 63 > 0 else given,
                        program.types[parameter].dtype,
                    )
                )
                continue
            tensor = given if isinstance(given, torch.Tensor) else given.base  # of triton.reinterpret
            if not tensor.is_vk:
                raise ValueError(
                    f"{program.name}: {name} is on {tensor.device}, where a kernel on vk cannot reach it"
                )
            tensors.append((tensor, parameter in self._written))
        if min(counts) < 0:
            raise ValueError(f"{program.name}: the grid {tuple(counts)} is negative")
        if all(counts):
            device = tensors[0][0].device.index if tensors else torch.vk.current_device()
            rounds = program.most_rounds(known, counts) if self._has_loops else 1

            def formula(*handles: Any) -> None:
                Interpreter(program, kernels.traits(device), *handles).run()

            kernels.launch_formula(
                program.name, self._identity, device, self._threads, counts, rounds, tensors, numbers, formula
            )


def _passed(name: str, kind: Any, given: Any) -> Iterator[tuple[str, Any]]:
    """What reaches the kernel of an argument: the parts of a tuple or a descriptor, and no constant."""
    if isinstance(kind, tuple):
        for own, part in zip(kind, given, strict=True):
            yield from _passed(name, own, part)
    elif kind.startswith("tensordesc"):
        from triton.backends.driver import decompose_descriptor

        yield from ((name, it) for it in decompose_descriptor(given))
    elif kind != "constexpr":
        yield name, given


class Launcher:
    def __init__(self, source: Any, metadata: Any) -> None:
        self._signature = source.signature

    def __call__(
        self,
        x: int,
        y: int,
        z: int,
        stream: Any,
        kernel: Kernel,
        packed: Any,
        metadata: Any,
        before: Any,
        after: Any,
        *arguments: Any,
    ) -> None:
        passed = [
            it
            for (name, kind), given in zip(self._signature.items(), arguments, strict=True)
            for it in _passed(name, kind, given)
        ]
        if before:
            before(metadata)
        kernel.launch([int(x), int(y), int(z)], passed)
        if after:
            after(metadata)
