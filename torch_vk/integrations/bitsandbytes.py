"""bitsandbytes' operators. Its defaults widen the weights, or compile a kernel for each shape."""

import functools
import importlib
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torch_vk._patches.imports import when_imported
from torch_vk.integrations._packed import RUN, Packed

_NESTED_GROUP = 256


def _packed(codes: Tensor, shape: Sequence[int], kind: str, group: int, *scales: Tensor) -> Packed:
    """Codes may be stored as a wider dtype."""
    count, groups = math.prod(shape), math.ceil(math.prod(shape) / group)
    sizes = [groups] if len(scales) == 1 else [groups, 256, math.ceil(groups / _NESTED_GROUP), 1]
    if [it.numel() for it in scales] != sizes or group.bit_count() != 1 or group < RUN:
        raise ValueError(f"the quantization state does not fit {count} weights in blocks of {group}")
    flat = codes.reshape(-1).view(torch.uint8)[: count // 2]
    return Packed(kind, flat.view(*shape[:-1], shape[-1] // 2), scales, group)


def _dequantize_4bit(
    codes: Tensor, scales: Tensor, group: int, kind: str, shape: Sequence[int], dtype: torch.dtype
) -> Tensor:
    count = math.prod(shape)
    padded = RUN * math.ceil(count / RUN)
    if padded > count:
        codes = torch.nn.functional.pad(codes.reshape(-1).view(torch.uint8), (0, RUN // 2))
    weights = _packed(codes, (padded // RUN, RUN), kind, group, scales)
    return weights.unpack(RUN, dtype).view(-1)[:count].view(*shape)


def _dequantize_blockwise(
    codes: Tensor, scales: Tensor, table: Tensor, group: int, dtype: torch.dtype
) -> Tensor:
    each = scales.reshape(-1, 1).expand(-1, group).flatten()[: codes.numel()].view(codes.shape)
    return (table[codes.int()] * each).to(dtype)


def _gemm_4bit(
    x: Tensor,
    codes: Tensor,
    shape: Sequence[int],
    scales: Tensor,
    group: int,
    kind: str,
    bias: Tensor | None = None,
    scale_codes: Any = None,
    table: Any = None,
    offset: Any = None,
) -> Tensor:
    if shape[1] % RUN == 0:
        all_scales = [scales] if scale_codes is None else [scale_codes, table, scales, offset]
        return _packed(codes, shape, kind, group, *all_scales).linear(
            x.detach(), None if bias is None else bias.detach()
        )
    if scale_codes is not None:
        scales = _dequantize_blockwise(scale_codes, scales, table, _NESTED_GROUP, torch.float32) + offset
    return torch.nn.functional.linear(x, _dequantize_4bit(codes, scales, group, kind, shape, x.dtype), bias)


def _int8_linear_matmul(x: Tensor, weights: Tensor) -> Tensor:
    return torch._int_mm(x.reshape(-1, x.size(-1)), weights.t()).view(*x.shape[:-1], len(weights))


def _into_last(function: Any, *arguments: Any) -> None:
    arguments[-1].copy_(function(*arguments[:-1]).view_as(arguments[-1]))


@when_imported("bitsandbytes")
@functools.cache
def register_backend(bitsandbytes: Any) -> None:
    bitsandbytes.supported_torch_devices.add("vk")
    on_cpu = importlib.import_module("bitsandbytes.backends.cpu.ops")
    with_out = {
        "dequantize_4bit": _dequantize_4bit,
        "dequantize_blockwise": _dequantize_blockwise,
        "int8_linear_matmul": _int8_linear_matmul,
    }
    kernels: dict[str, Any] = {
        **with_out,
        **{f"{name}.out": functools.partial(_into_last, it) for name, it in with_out.items()},
        "gemm_4bit": _gemm_4bit,
        # These two are written in PyTorch's operators, which run where their tensors are.
        "optimizer_update_32bit": on_cpu._optimizer_update_32bit_cpu,
        "optimizer_update_8bit_blockwise": on_cpu._optimizer_update_8bit_blockwise_cpu,
    }
    for name, kernel in kernels.items():
        torch.library.register_kernel(f"bitsandbytes::{name}", "vk", kernel)
