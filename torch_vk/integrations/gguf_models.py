"""transformers keeps a GGUF file's weights packed only with its hub's kernels, and for few models."""

import functools
import importlib
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from torch_vk._patches.imports import when_imported
from torch_vk._patches.names import means_vk
from torch_vk._patches.patching import Function, override, wrap
from torch_vk.integrations._packed import GGUF_FORMATS, Packed, make_traceable

_PACKAGE = "transformers.integrations.gguf"
_UNLISTED_BLOCKS = {6: (32, 22), 7: (32, 24), 39: (32, 17)}  # weights and bytes
# Whether llama.cpp has interleaved the two halves of each head of queries and keys.
_ARCHITECTURES = {"llama": True, "qwen2": False, "qwen3": False}
_NORMS = {
    r"^output_norm\.": "model.norm.",
    r"\.attn_norm\.": ".input_layernorm.",
    r"\.ffn_norm\.": ".post_attention_layernorm.",
    r"\.attn_q_norm\.": ".self_attn.q_norm.",
    r"\.attn_k_norm\.": ".self_attn.k_norm.",
}


def _conversions(mapping: Any, interleaves: bool, config: Any) -> list[Any]:
    found = [*mapping.DENSE_DECODER_RENAMINGS, *(mapping.WeightRenaming(*it) for it in _NORMS.items())]
    heads = {"q": config.num_attention_heads, "k": config.num_key_value_heads} if interleaves else {}
    for letter, count in heads.items():
        order = torch.arange(count * config.head_dim, device="cpu").view(count, -1, 2).mT.flatten()
        names = [f"self_attn.{letter}_proj.{it}" for it in ("weight", "bias")]
        found += [mapping.WeightConverter(it, it, operations=[mapping.PermuteRows(order)]) for it in names]
    return found


def _decodes(blocks: Tensor, kind: int) -> bool:
    return blocks.is_vk and kind in GGUF_FORMATS


@when_imported(f"{_PACKAGE}.kernels")
def supply_kernels(kernels: Any) -> None:
    @wrap(kernels, "dequantize_blocks", everywhere=True)
    def unpack(
        original: Function, blocks: Tensor, kind: int, rows: int, depth: int, dtype: Any, indices: Any = None
    ) -> Tensor:
        if _decodes(blocks, kind):
            return Packed(GGUF_FORMATS[kind], blocks).unpack(depth, dtype, indices)
        return original(blocks, kind, rows, depth, dtype, indices)

    @wrap(kernels, "mul_mat_id", everywhere=True)
    def through_experts(
        original: Function, blocks: Tensor, x: Tensor, chosen: Tensor, kind: int, width: int
    ) -> Tensor:
        if _decodes(blocks, kind):
            return Packed(GGUF_FORMATS[kind], blocks).experts(x, chosen)
        return original(blocks, x, chosen, kind, width)

    wrap(kernels, "kernel_can_read")(
        lambda original, tensor: tensor.device.type not in ("vk", "cpu") and original(tensor)
    )
    override(kernels, "kernelize_ggml_layers", lambda model: model.device.type == "vk", lambda model: None)


@when_imported(f"{_PACKAGE}.utils")
def multiply_packed(utils: Any) -> None:
    @wrap(utils.GgufLinear, "forward")
    def forward(original: Function, layer: Any, x: Tensor) -> Tensor:
        if x.device.type not in ("vk", "cpu"):
            return original(layer, x)
        x = x if layer.input_permutation is None else x.index_select(-1, layer.input_permutation)
        if _decodes(layer.weight, layer.ggml_type):
            return Packed(GGUF_FORMATS[layer.ggml_type], layer.weight).linear(x, layer.bias)
        out = layer._unpack_matmul(x.reshape(-1, layer.in_features)).view(*x.shape[:-1], -1)
        return out if layer.bias is None else out + layer.bias

    make_traceable()


def _is_for_vk(device_map: Any) -> bool:
    has_no_other = torch._utils._get_available_device_type() in ("vk", None) or means_vk("cuda")
    places = device_map.values() if isinstance(device_map, dict) else [device_map]
    by_itself = ("auto", "balanced", "balanced_low_0", "sequential")
    return any(means_vk(it) or (has_no_other and (isinstance(it, int) or it in by_itself)) for it in places)


@when_imported("transformers.quantizers.quantizer_gguf")
def load_packed(module: Any) -> None:
    quantizer_class = module.GgufHfQuantizer

    @wrap(quantizer_class, "update_device_map")
    def note_the_device(original: Function, quantizer: Any, device_map: Any) -> Any:
        device_map = original(quantizer, device_map)
        quantizer.is_for_vk = _is_for_vk(device_map)
        return device_map

    @wrap(quantizer_class, "read_header")
    def read_header(original: Function, quantizer: Any, file: str) -> None:
        metadata, _ = module.read_gguf_metadata(file)
        architecture = metadata["general.architecture"]
        mapping, formats = (
            importlib.import_module(f"{_PACKAGE}.{it}") for it in ("gguf_conversion_mapping", "dequant")
        )
        known = mapping.GGUF_ARCHS.get(architecture)
        is_added = architecture in _ARCHITECTURES and (
            known is None or getattr(known, "func", None) is _conversions
        )
        # For others, transformers' older loader unpacks the file as before.
        if is_added and (not quantizer.is_for_vk or metadata.get(f"{architecture}.expert_count")):
            return
        if is_added:
            mapping.GGUF_ARCHS[architecture] = functools.partial(
                _conversions, mapping, _ARCHITECTURES[architecture]
            )
        if quantizer.is_for_vk:
            formats.GGML_BLOCK.update(_UNLISTED_BLOCKS)
            quantizer.attn_requested = True  # or it would fetch ggml's attention
        try:
            original(quantizer, file)
        except ValueError:  # a format that only the older loader knows
            if not is_added:
                raise
            quantizer.supported = False

    def has_blocks(quantizer: Any, *args: Any, **kwargs: Any) -> bool:
        return quantizer.supported and quantizer.is_for_vk and quantizer.header.has_quantized_weights

    def take_our_kernels(quantizer: Any, *args: Any, **kwargs: Any) -> None:
        quantizer.kernel = SimpleNamespace(supports=GGUF_FORMATS.__contains__)

    override(quantizer_class, "validate_environment", has_blocks, take_our_kernels)

    @wrap(quantizer_class, "update_dtype")
    def take_any_dtype(original: Function, quantizer: Any, dtype: Any) -> Any:
        """It would warn that its own kernels are fastest in float32."""
        if dtype is None or not quantizer.is_for_vk:
            return original(quantizer, dtype)
        quantizer.dtype = dtype
        return dtype
