"""Finds the formula of an ATen operator by the operator's name, so that none is written twice."""

import contextlib
import functools
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves

from torch_vk import _C


@dataclass(frozen=True)
class Operand:
    """Stands for a tensor among a call's arguments."""

    dtype: torch.dtype
    is_number: bool = False  # it has no dims, which counts in type promotion


def _name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


@contextlib.contextmanager
def _default_dtype(dtype: torch.dtype) -> Iterator[None]:
    """It decides in which type an integer meets a Python float."""
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


def describe_call(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> str:
    """A text that finds the same formula in any process. A name is such as "add" or "add.Tensor"."""

    def describe(operand: Operand) -> dict[str, Any]:
        return {"dtype": _name_of(operand.dtype), "shape": [] if operand.is_number else [2]}

    return json.dumps([name, args, kwargs, _name_of(torch.get_default_dtype())], default=describe)


@functools.cache
def find_formula(call: str) -> _C.Formula | None:
    """None unless the operator is one formula for these arguments."""
    operands: list[torch.Tensor] = []

    def make_operand(fields: dict[str, Any]) -> Any:
        if "shape" not in fields:
            return fields
        operands.append(torch.empty(fields["shape"], dtype=getattr(torch, fields["dtype"]), device="vk"))
        return operands[-1]

    with _disable_current_modes(), torch._C.DisableTorchFunction(), torch._C._DisableAutocast():
        name, args, kwargs, default = json.loads(call, object_hook=make_operand)
        operator = functools.reduce(getattr, name.split("."), torch.ops.aten)
        try:
            with _default_dtype(getattr(torch, default)):
                return _C.trace_formula(lambda: tree_leaves(operator(*args, **kwargs))[0], operands)
        except RuntimeError:  # if the arguments are at fault, the unfused operator will say so
            return None
