"""diffusers knows devices by a list of names, and unpacks a GGUF layer's weights for each call."""

from typing import Any

import torch

from torch_vk import vk
from torch_vk._patches.imports import when_imported
from torch_vk._patches.names import aliases
from torch_vk._patches.patching import Function, override, wrap
from torch_vk.integrations._packed import GGUF_FORMATS, Packed, make_traceable
from torch_vk.integrations._pretending import with_cuda_answering


@when_imported("diffusers.pipelines.pipeline_utils")
def accept_redirected_names(module: Any) -> None:
    module.SUPPORTED_DEVICE_MAP.extend(sorted(aliases))


@when_imported("diffusers.quantizers.gguf.utils")
def keep_gguf_packed(module: Any) -> None:
    def applies(layer: Any, inputs: torch.Tensor) -> bool:
        return inputs.is_vk and getattr(layer.weight, "quant_type", None) in GGUF_FORMATS

    def forward(layer: Any, inputs: torch.Tensor) -> torch.Tensor:
        weights = Packed(GGUF_FORMATS[layer.weight.quant_type], layer.weight.as_tensor().view(torch.uint8))
        return weights.linear(inputs, layer.bias)

    override(module.GGUFLinear, "forward", applies, forward)
    make_traceable()


@when_imported("diffusers.quantizers.bitsandbytes.bnb_quantizer")
def quantize_with_bitsandbytes(module: Any) -> None:
    def validate(original: Function, *args: Any, **kwargs: Any) -> None:
        (with_cuda_answering(original, is_available=True) if vk.is_available() else original)(*args, **kwargs)

    def place(original: Function, quantizer: Any, device_map: Any) -> Any:
        has_other = not aliases and any(it.is_available() for it in (torch.cuda, torch.xpu, torch.mps))
        chooses = device_map is None and not has_other
        return original(quantizer, {"": f"vk:{vk.current_device()}"} if chooses else device_map)

    for quantizer in (module.BnB4BitDiffusersQuantizer, module.BnB8BitDiffusersQuantizer):
        wrap(quantizer, "validate_environment")(validate)
        wrap(quantizer, "update_device_map")(place)
