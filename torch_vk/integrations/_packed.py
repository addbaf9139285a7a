"""Quantized weights as their library stores them. csrc/engines/matmul/formats/ has a decoder for each."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

RUN = 16  # a row's length must be a multiple of it
# By ggml's numbers for them.
GGUF_FORMATS = {2: "Q4_0", 3: "Q4_1", 6: "Q5_0", 7: "Q5_1", 8: "Q8_0", 10: "Q2_K", 11: "Q3_K", 12: "Q4_K"}
GGUF_FORMATS |= {13: "Q5_K", 14: "Q6_K", 20: "IQ4_NL", 23: "IQ4_XS", 39: "MXFP4"}


class Packed(NamedTuple):
    format: str
    codes: Tensor  # bytes, with a row for each output feature
    scales: Sequence[Tensor] = ()
    group: int = 1  # the weights that share those

    def linear(self, x: Tensor, bias: Tensor | None = None) -> Tensor:
        x = _autocast(x)
        rows, bias = x.reshape(x.shape[:-1].numel(), x.size(-1)), None if bias is None else bias.to(x.dtype)
        learns = torch.is_grad_enabled() and (x.requires_grad or (bias is not None and bias.requires_grad))
        out = (
            _Linear.apply(rows, bias, self)
            if learns
            else torch.ops.torch_vk.packed_linear(rows, *self, bias, None)
        )
        return out.view(*x.shape[:-1], out.size(1))

    def experts(self, x: Tensor, chosen: Tensor) -> Tensor:
        """Each row of `x` through each matrix that its row of `chosen` names."""
        numbers, order = chosen.flatten().sort(stable=True)
        experts = torch.arange(len(self.codes), dtype=numbers.dtype, device=x.device)
        ends = torch.searchsorted(numbers, experts, right=True, out_int32=True)
        out = _Experts.apply(_autocast(x)[order // chosen.size(1)], ends, self)
        return torch.empty_like(out).index_copy_(0, order, out).unflatten(0, chosen.shape)

    def unpack(self, depth: int, dtype: torch.dtype, rows: Tensor | None = None) -> Tensor:
        return torch.ops.torch_vk.unpack_weights(*self, depth, dtype, rows)


def _autocast(x: Tensor) -> Tensor:
    casts = torch.is_autocast_enabled("vk") and x.dtype != torch.float64
    return x.to(torch.get_autocast_dtype("vk")) if casts else x


class _Linear(torch.autograd.Function):
    """The backward pass unpacks one layer's weights for a moment."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, bias: Tensor | None, weights: Packed) -> Tensor:
        ctx.save_for_backward(weights.codes, *weights.scales)
        ctx.settings = weights.format, weights.group, x.size(1)
        return torch.ops.torch_vk.packed_linear(x, *weights, bias, None)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        (codes, *scales), (name, group, depth) = ctx.saved_tensors, ctx.settings
        wants_x, wants_bias, _ = ctx.needs_input_grad
        weights = Packed(name, codes, scales, group)
        return (
            grad @ weights.unpack(depth, grad.dtype) if wants_x else None,
            grad.sum(0) if wants_bias else None,
            None,
        )


class _Experts(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, ends: Tensor, weights: Packed) -> Tensor:
        ctx.save_for_backward(weights.codes, ends)
        ctx.settings = weights.format, x.size(1)
        return torch.ops.torch_vk.packed_linear(x, *weights, None, ends)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        (codes, ends), (name, depth) = ctx.saved_tensors, ctx.settings
        numbers = Packed(name, codes.flatten(0, 1)).unpack(depth, grad.dtype)
        return torch._grouped_mm(grad, numbers.unflatten(0, codes.shape[:2]), ends), None, None


@functools.cache
def make_traceable() -> None:
    @torch.library.register_fake("torch_vk::packed_linear")
    def _(x: Tensor, name: str, codes: Tensor, *_: Any) -> Tensor:
        return x.new_empty(x.size(0), codes.size(-2))

    @torch.library.register_fake("torch_vk::unpack_weights")
    def _(name: str, codes: Tensor, scales: Any, group: int, depth: int, dtype: Any, rows: Any) -> Tensor:
        return codes.new_empty(codes.size(0) if rows is None else rows.numel(), depth, dtype=dtype)
