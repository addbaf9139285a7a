"""Keeps interpolation whole while a graph is traced, where PyTorch would make it a gather. Repeating elements
is a view and a copy, which fuse."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey
from torch._decomp.decompositions import upsample_compute_output_size
from torch.fx.experimental.symbolic_shapes import statically_known_true

from torch_vk._patches.patching import Function
from torch_vk.compile.layouts import example_of
from torch_vk.compile.state import is_compiling

aten = torch.ops.aten

_NEAREST = [
    f"{prefix}{rank}d" for prefix in ("upsample_nearest", "_upsample_nearest_exact") for rank in (1, 2, 3)
]
_OTHERS = ["upsample_linear1d", "upsample_bilinear2d", "upsample_bicubic2d", "upsample_trilinear3d"]


def _new_like(x: Tensor, sizes: list[int]) -> Tensor:
    layout = torch._prims_common.suggest_memory_format(x)
    return torch.empty(sizes, dtype=x.dtype, device=x.device, memory_format=layout)


def _settings(sizes: list[int], aligns: bool | None, scales: list[float] | None) -> list[Any]:
    return [*([] if aligns is None else [aligns]), *(scales if scales else (None for _ in sizes))]


@torch.library.custom_op("torch_vk::interpolate", mutates_args=())
def _interpolate(
    name: str, x: Tensor, sizes: list[int], aligns: bool | None, scales: list[float] | None
) -> Tensor:
    return getattr(aten, name).default(x, sizes, *_settings(sizes, aligns, scales))


@_interpolate.register_fake
def _(name: str, x: Tensor, sizes: list[int], *_: Any) -> Tensor:
    return _new_like(x, [*x.shape[:2], *sizes])


def _save(ctx: Any, inputs: Any, output: Tensor) -> None:
    ctx.operator, x, ctx.sizes, *settings = inputs
    ctx.shape, ctx.settings = x.shape, _settings(ctx.sizes, *settings)


def _differentiate(ctx: Any, grad: Tensor) -> Any:
    return (
        None,
        getattr(aten, f"{ctx.operator}_backward")(grad, ctx.sizes, ctx.shape, *ctx.settings),
        None,
        None,
        None,
    )


_interpolate.register_autograd(_differentiate, setup_context=_save)


def _repeat(x: Tensor, factors: list[int]) -> Tensor:
    channels_last = torch._prims_common.suggest_memory_format(x) != torch.contiguous_format
    repeated = x.movedim(1, -1) if channels_last else x
    for dim, factor in enumerate(factors, 1 if channels_last else 2):
        sizes = [*repeated.shape[: dim + 1], factor, *repeated.shape[dim + 1 :]]
        repeated = repeated.unsqueeze(dim + 1).expand(sizes).flatten(dim, dim + 1)
    repeated = repeated.clone(memory_format=torch.contiguous_format)
    return repeated.movedim(-1, 1) if channels_last else repeated


def _upsample(name: str, otherwise: Function, x: Tensor, given_sizes: Any, *others: Any) -> Tensor:
    if not is_compiling() or not x.is_floating_point():
        return otherwise(x, given_sizes, *others)
    *aligns, scales = others
    sizes = list(upsample_compute_output_size(x.size(), given_sizes, scales))
    factors = [
        example_of(new) // max(example_of(old), 1) for new, old in zip(sizes, x.shape[2:], strict=True)
    ]
    repeats = all(
        statically_known_true(new == it * old)
        for new, it, old in zip(sizes, factors, x.shape[2:], strict=True)
    )
    if name in _NEAREST and repeats and min(factors) > 0 and (not scales or list(scales) == factors):
        return _repeat(x, factors)
    return _interpolate(name, x, sizes, aligns[0] if aligns else None, scales and list(scales))


def install() -> None:
    for name in (*_NEAREST, *_OTHERS):
        operator = getattr(aten, name).vec
        otherwise = operator.py_kernels[DispatchKey.Autograd]
        operator.py_impl(DispatchKey.AutogradPrivateUse1)(functools.partial(_upsample, name, otherwise))
