"""The forms of attention for which PyTorch chooses by the device's name."""

from typing import Any

import torch
import torch.nn.functional as F

from torch_vk._patches.imports import when_imported
from torch_vk._patches.patching import Function, wrap


def _padded(rows: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """As (sample, head, position, feature), and which positions are real."""
    padded = rows.to_padded_tensor(0.0, (rows.size(0), rows._get_max_seqlen(), *rows.shape[2:]))
    positions = torch.arange(padded.size(1), device=rows.device)
    return padded.transpose(1, 2), positions < rows.offsets().diff()[:, None]


def _attend_padded(
    sdpa: Any,
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    sdpa._validate_sdpa_input(query, key, value, attn_mask, dropout_p, is_causal, scale)
    packed = [it.transpose(1, 2).contiguous() for it in (query, key, value)]
    (queries, is_query), (keys, is_key), (values, _) = map(_padded, packed)
    mask = is_key[:, None, None]
    if is_causal:
        mask = mask & mask.new_ones(queries.size(2), keys.size(2)).tril()
    out = F.scaled_dot_product_attention(
        queries, keys, values, mask, dropout_p, scale=scale, enable_gqa=enable_gqa
    )
    rows = torch.nested.nested_tensor_from_jagged(
        out.transpose(1, 2)[is_query], packed[0].offsets(), max_seqlen=out.size(2)
    )
    return rows.transpose(1, 2)


def install() -> None:
    @when_imported("torch.nn.attention.flex_attention")
    def allow_flex_attention(module: Any) -> None:
        wrap(module, "_validate_device")(
            lambda original, query, *others: None if query.is_vk else original(query, *others)
        )

    @when_imported("torch.nested._internal.sdpa")
    def attend_over_jagged_batches(sdpa: Any) -> None:
        """PyTorch's own way needs strided nested tensors."""

        @wrap(sdpa, "jagged_scaled_dot_product_attention", everywhere=True)
        def attend(original: Function, query: Any, *args: Any, **kwargs: Any) -> Any:
            is_ours = query.is_vk and query.dim() == 4 and getattr(query, "_ragged_idx", None) == 2
            return (
                _attend_padded(sdpa, query, *args, **kwargs) if is_ours else original(query, *args, **kwargs)
            )
