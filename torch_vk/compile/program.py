"""A fused group as data. csrc/compile/program.h says what the steps and fields mean."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from torch_vk.compile.formulas import find_formula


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


@dataclass(frozen=True)
class Slot:
    """An instruction's result. Indices have no dtype."""

    number: int
    dtype: torch.dtype | None


class Instructions:
    """Those of a program that is being written."""

    def __init__(self) -> None:
        self.instructions: list[Instruction] = []
        self._slots: dict[str, Slot] = {}

    def add(self, step: str, dtype: torch.dtype | None, *operands: Slot, **fields: Any) -> Slot:
        """An instruction that is there already is not added again."""
        instruction = Instruction(step, dtype, tuple(it.number for it in operands), **fields)
        if repr(instruction) not in self._slots:
            self._slots[repr(instruction)] = Slot(len(self.instructions), dtype)
            self.instructions.append(instruction)
        return self._slots[repr(instruction)]

    def cast(self, value: Slot | float, dtype: torch.dtype | None) -> Slot:
        if not isinstance(value, Slot):
            return self.add("constant", dtype, number=value)
        return value if value.dtype == dtype else self.add("cast", dtype, value)

    def apply(self, call: str, operands: Sequence[Slot]) -> Slot:
        formula = find_formula(call)
        if formula is None:
            raise NotImplementedError(f"there is no formula for {call}")
        dtypes = formula.operand_dtypes
        return self.add(
            "formula", formula.result, *(self.cast(it, dtypes[n]) for n, it in enumerate(operands)), call=call
        )
