"""A fused group as data. csrc/compile/program.h says what the steps and fields mean."""

from typing import NamedTuple

import torch


class Instruction(NamedTuple):
    step: str
    dtype: torch.dtype | None = None
    operands: tuple[int, ...] = ()
    tensor: int = 0
    at: int = 0
    dims: int = 0
    number: float = 0
    call: str = ""

    def __repr__(self) -> str:
        defaults = self._field_defaults
        fields = (
            f"{name}={it!r}" for name, it in self._asdict().items() if repr(it) != repr(defaults.get(name))
        )
        return f"Instruction({', '.join(fields)})"


class Store(NamedTuple):
    tensor: int
    value: int
    per_row: bool
    at: int = 0
    offset: int | None = None
