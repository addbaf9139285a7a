"""quanto unpacks a layer's weights for each call, except on CUDA and the CPU."""

from typing import Any

import torch
from torch import Tensor

from torch_vk._patches.imports import when_imported
from torch_vk._patches.patching import override
from torch_vk.integrations._packed import RUN, Packed, make_traceable


def _is_plain_int4(ctx: Any, x: Tensor, weight: Any, bias: Tensor | None = None) -> bool:
    if not x.is_vk or type(weight).__name__ != "WeightQBitsTensor" or weight.dim() != 2:
        return False
    group = weight._group_size or weight.size(1)
    fits = weight.size(0) % 2 == 0 and group % RUN == 0 and group.bit_count() == 1
    return fits and weight.qtype.bits == 4 and weight.axis == 0 and weight._shift.is_floating_point()


def _multiply_int4(ctx: Any, x: Tensor, weight: Any, bias: Tensor | None = None) -> Tensor:
    ctx.save_for_backward(x, weight)
    codes, group = weight._data._data.view(-1, weight.size(1)), weight._group_size or weight.size(1)
    halves = zip(("quanto_low", "quanto_high"), weight._scale.chunk(2), weight._shift.chunk(2), strict=True)
    out = torch.cat([Packed(name, codes, scales, group).linear(x) for name, *scales in halves], -1)
    return out if bias is None else out + bias


@when_imported("optimum.quanto.tensor.function")
def keep_int4_packed(module: Any) -> None:
    function = module.QuantizedLinearFunction
    override(function, "forward", _is_plain_int4, _multiply_int4)
    make_traceable()


@when_imported("optimum.quanto.library.qbytes_mm")
def keep_bytes_packed(module: Any) -> None:
    plain = module.qbytes_mm

    @torch.library.impl("quanto::qbytes_mm", "vk")
    def multiply(x: Tensor, weights: Tensor, scales: Tensor) -> Tensor:
        if weights.dim() != 2 or weights.size(1) % RUN or scales.shape not in ((), (len(weights), 1)):
            return plain(x, weights, scales)
        return Packed("bytes", weights, [scales.expand(len(weights), 1)]).linear(x.detach().to(scales.dtype))
