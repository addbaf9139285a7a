"""TransformerEncoder packs a padded batch into a strided nested tensor for inference, which "vk" lacks."""

import copy
import functools
import types
from typing import Any

import torch
from torch.nn import TransformerEncoder

from torch_vk._patches.patching import Function


def _as_if_packed(
    encoder: TransformerEncoder, src: torch.Tensor, padding: torch.Tensor, is_causal: bool
) -> torch.Tensor:
    """Packing keeps as many of a sample's first positions as are not padding, and unpacking writes zeros."""
    given = padding.bool()
    dropped = torch.arange(src.size(1), device=src.device) >= (~given).sum(1, keepdim=True)
    # With mask_check, a batch whose padding has gaps is not packed. Asking on the host would wait.
    packs = (dropped == given).all() | (not getattr(encoder, "mask_check", True))
    dropped = dropped & packs
    hidden = dropped & ~dropped[:, :1]  # an empty sample would attend to nothing, and give NaN
    if padding.is_floating_point():
        hidden = torch.zeros_like(padding).masked_fill(hidden, -torch.inf)
    mask = torch.where(packs, hidden, padding)
    output = src.masked_fill(dropped[..., None], 0)
    for layer in encoder.layers:
        output = layer(output, src_key_padding_mask=mask, is_causal=is_causal)
    output = output.masked_fill(dropped[..., None], 0)
    return output if encoder.norm is None else encoder.norm(output)


def _forward_on_vk(
    original: Function,
    encoder: TransformerEncoder,
    src: torch.Tensor,
    mask: torch.Tensor | None = None,
    src_key_padding_mask: torch.Tensor | None = None,
    is_causal: bool | None = None,
) -> torch.Tensor:
    never_packs = torch.compiler.is_compiling() and getattr(encoder, "mask_check", True)
    if src_key_padding_mask is None or never_packs:
        return original(encoder, src, mask, src_key_padding_mask, is_causal)
    unchecked = copy.copy(encoder)
    unchecked.mask_check = False
    try:
        return original(unchecked, src, mask, src_key_padding_mask, is_causal)
    except NotImplementedError as refusal:
        if "_nested_tensor_from_mask" not in str(refusal):
            raise
    return _as_if_packed(encoder, src, src_key_padding_mask, bool(is_causal))


def install() -> None:
    original, on_vk = TransformerEncoder.forward, _forward_on_vk

    def forward(self: TransformerEncoder, src: Any, *args: Any, **kwargs: Any) -> Any:
        if src.device.type != "vk":
            return original(self, src, *args, **kwargs)
        return on_vk(original, self, src, *args, **kwargs)

    # TorchScript reads the original's source, but looks its names up in this function's globals.
    at_home = types.FunctionType(forward.__code__, original.__globals__, closure=forward.__closure__)
    TransformerEncoder.forward = functools.wraps(original)(at_home)
