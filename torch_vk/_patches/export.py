"""Makes `run_decompositions`, and so ONNX export, break fused operators on "vk" into portable ones."""

import functools
from contextvars import ContextVar
from typing import Any

import torch

from torch_vk._patches.imports import when_imported
from torch_vk._patches.patching import Function, wrap

_decomposing = ContextVar("decomposing", default=False)


def _any_on_vk(values: Any) -> bool:
    return any(isinstance(value, torch.Tensor) and value.device.type == "vk" for value in values)


def _unfused(cell: Any, *args: Any) -> Any:
    """For an exporter's tensors, the cell's autograd kernel is a formula of plain operators."""
    if not _any_on_vk(args):
        return NotImplemented
    return cell._op_dk(torch._C.DispatchKey.AutogradPrivateUse1, *args)


def _decompose(original: Function, *args: Any, python_decomp_table: dict, **kwargs: Any) -> Any:
    cells = (torch.ops.aten._thnn_fused_lstm_cell.default, torch.ops.aten._thnn_fused_gru_cell.default)
    table = {cell: functools.partial(_unfused, cell) for cell in cells} | python_decomp_table
    before = _decomposing.set(True)
    try:
        return original(*args, python_decomp_table=table, **kwargs)
    finally:
        _decomposing.reset(before)


def _may_decompose(original: Function, operator: Any, arguments: Any) -> bool:
    """PyTorch keeps a composite operator whole if the device has a kernel for it."""
    return original(operator, arguments) or (_decomposing.get() and _any_on_vk(arguments))


def _check_cell(
    original: Function, gates: torch.Tensor, hidden: Any, bias: Any, other: Any, *rest: Any
) -> None:
    """PyTorch's check of a traced fused cell asks for the device of biases that are absent."""
    if bias is None:
        bias = other = gates.new_empty(gates.shape[-1:])
    original(gates, hidden, bias, other, *rest)


def install() -> None:
    wrap(torch._meta_registrations, "rnn_cell_checkSizes")(_check_cell)

    @when_imported("torch.export.exported_program")
    def decompose_fully(exported_program: Any) -> None:
        wrap(exported_program, "_decompose_exported_program")(_decompose)
        wrap(torch.utils._python_dispatch, "autograd_would_have_decomposed", everywhere=True)(_may_decompose)
