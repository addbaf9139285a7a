"""torchao widens int8 weights for each call, and offers its packed int4 only to CUDA."""

import functools
from typing import Any

import torch
from torch import Tensor

from torch_vk._patches.imports import when_imported
from torch_vk._patches.patching import Function, wrap
from torch_vk.integrations._packed import RUN, Packed, make_traceable
from torch_vk.integrations._pretending import with_cuda_answering

_WORKFLOWS = "torchao.quantization.quantize_.workflows"


def _int8_linear(original: Function, operator: Any, types: Any, args: Any, kwargs: Any) -> Tensor:
    x, weight, *rest = args
    bias = rest[0] if rest else (kwargs or {}).get("bias")
    is_weight_only = getattr(weight, "act_quant_kwargs", True) is None and weight.act_pre_scale is None
    if (
        not (x.is_vk and is_weight_only and weight.dim() == 2 and weight.block_size[-1] == weight.size(1))
        or weight.size(1) % RUN
    ):
        return original(operator, types, args, kwargs)
    scales = weight.scale.flatten().expand(len(weight.qdata))
    return Packed("bytes", weight.qdata, [scales]).linear(x, bias)


@when_imported(f"{_WORKFLOWS}.int8.int8_tensor")
def keep_int8_packed(module: Any) -> None:
    kind = module.Int8Tensor
    for table, operator in (
        (kind._ATEN_OP_TABLE[kind], torch.ops.aten.linear.default),
        (kind._TORCH_FN_TABLE[kind], torch.nn.functional.linear),
    ):
        table[operator] = functools.partial(_int8_linear, table[operator])
    make_traceable()


@when_imported(f"{_WORKFLOWS}.int4.int4_tile_packed_to_4d_tensor")
def pack_int4(module: Any) -> None:
    @wrap(module.Int4TilePackedTo4dTensor, "from_hp")
    def quantize(original: Function, hp_tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
        if hp_tensor.is_vk:
            original = with_cuda_answering(original, get_device_capability=(8, 0))
        return original(hp_tensor, *args, **kwargs)
