"""Takes flex_attention apart into plain operators, since Inductor has only templates for it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._higher_order_ops.flex_attention import sdpa_dense

from torch_vk._patches.patching import Function


def _listed(counts: Tensor, indices: Tensor, blocks: int) -> Tensor:
    """Whether each block of queries lists each block of keys."""
    in_use = torch.arange(indices.size(-1), device=indices.device) < counts[..., None]
    names = indices[..., None] == torch.arange(blocks, device=indices.device)
    return (names & in_use[..., None]).any(-2)


def _attend(
    query: Tensor, key: Tensor, value: Tensor, score_mod: Function, block_mask: Sequence[Any], *others: Any
) -> Any:
    """PyTorch's dense form heeds only the mask function, and not the lists of blocks."""
    _, _, counts, indices, full_counts, full_indices, *_, query_block, key_block, mask_mod = block_mask
    blocks = (key.size(2) + key_block - 1) // key_block
    shape = (*query.shape[:2], -1, -1)
    partial = _listed(counts, indices, blocks).expand(shape)
    full = None if full_counts is None else _listed(full_counts, full_indices, blocks).expand(shape)

    def sees(sample: Tensor, head: Tensor, position: Tensor, key_position: Tensor, *captured: Any) -> Tensor:
        block = sample, head, position // query_block, key_position // key_block
        visible = partial[block] & mask_mod(sample, head, position, key_position, *captured)
        return visible if full is None else visible | full[block]

    return sdpa_dense(query, key, value, score_mod, (*block_mask[:-1], sees), *others)


def take_apart(module: torch.fx.GraphModule) -> None:
    for part in (it for it in module.modules() if isinstance(it, torch.fx.GraphModule)):
        if nodes := part.graph.find_nodes(op="call_function", target=torch.ops.higher_order.flex_attention):
            for node in nodes:
                node.target = _attend
            part.recompile()
