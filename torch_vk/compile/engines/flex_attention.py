"""Gives flex_attention to the attention engine. Functions that no kernel can run get plain operators."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._higher_order_ops.flex_attention import sdpa_dense
from torch.fx import Node

from torch_vk import _C
from torch_vk._patches.patching import Function
from torch_vk.compile.engines import functions
from torch_vk.compile.engines.flex_rule import MOST_POSITIONS, captured_tensor, trace_rule
from torch_vk.compile.layouts import example_of

Lists = list[Tensor | None]  # the counts and indices of the partial blocks, and of the whole ones


def _listed(counts: Tensor, indices: Tensor, blocks: int) -> Tensor:
    """Whether each block of queries lists each block of keys."""
    in_use = torch.arange(indices.size(-1), device=indices.device) < counts[..., None]
    names = torch.where(in_use & (indices >= 0) & (indices < blocks), indices, blocks).long()
    return in_use.new_zeros(*counts.shape, blocks + 1).scatter(-1, names, True)[..., :blocks]


def _autocast(vectors: Sequence[Tensor]) -> Sequence[Tensor]:
    if not torch.is_autocast_enabled("vk"):
        return vectors
    return torch.amp.autocast_mode._cast(vectors, "vk", torch.get_autocast_dtype("vk"))


def _attend_densely(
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

    vectors = _autocast((query, key, value))
    with torch.autocast("vk", enabled=False):
        return sdpa_dense(*vectors, score_mod, (*block_mask[:-1], sees), *others)


def _new_result(query: Tensor, value: Tensor) -> Tensor:
    """Its dims lie as the query's, but its features are last."""
    order = sorted(range(3), key=lambda dim: -example_of(query.stride(dim)))
    sizes = *query.shape[:3], value.size(3)
    return torch.empty_permuted(sizes, [*order, 3], dtype=query.dtype, device=query.device)


def _problem(vectors: Any, lists: Lists, blocks: list[int], scale: float, rule: str, captured: Any) -> Any:
    if max(it.size(2) for it in vectors) > MOST_POSITIONS:
        raise ValueError(f"flex_attention on vk takes at most {MOST_POSITIONS} positions")
    return _C.SparseAttention.flex(vectors, scale, (*lists, *blocks), functions.load(rule), captured)


@torch.library.custom_op("torch_vk::flex_attention", mutates_args=())
def _forward(
    vectors: list[Tensor],
    captured: list[Tensor],
    lists: Lists,
    lists_by_keys: Lists,
    blocks: list[int],
    scale: float,
    rule: str,
    learned: list[int],
) -> tuple[Tensor, Tensor, Tensor]:
    """The result, and each query's logsumexp and largest score."""
    out = _new_result(vectors[0], vectors[2])
    return out, *_problem(vectors, lists, blocks, scale, rule, captured).forward(out)


@_forward.register_fake
def _(vectors: list[Tensor], *_: Any) -> Any:
    query, _, value = vectors
    dtype = torch.promote_types(query.dtype, torch.float32)
    return _new_result(query, value), *(query.new_empty(query.shape[:3], dtype=dtype) for _ in range(2))


def _new_gradients(tensors: list[Tensor], wanted: list[bool]) -> list[Tensor | None]:
    """Those of captured tensors are contiguous."""
    return [
        None if not is_wanted else torch.empty_like(it) if place < 3 else it.new_empty(it.shape)
        for place, (it, is_wanted) in enumerate(zip(tensors, wanted, strict=True))
    ]


@torch.library.custom_op("torch_vk::flex_attention_backward", mutates_args=())
def _backward(
    saved: list[Tensor],
    logsumexp_grad: Tensor | None,
    wanted: list[bool],
    vectors: list[Tensor],
    captured: list[Tensor],
    lists: Lists,
    lists_by_keys: Lists,
    blocks: list[int],
    scale: float,
    rule: str,
    learned: list[int],
) -> list[Tensor]:
    grads = _new_gradients(vectors, wanted[:3])
    sums = {it: saved[2].new_zeros(captured[it].shape) for it in range(len(captured)) if wanted[3 + it]}
    by_keys = *lists_by_keys, *blocks[::-1]
    problem = _problem(vectors, lists, blocks, scale, rule, captured)
    problem.backward(saved, grads, logsumexp_grad, by_keys, [sums.get(it) for it in learned])
    return [it for it in grads if it is not None] + [it.to(captured[n].dtype) for n, it in sums.items()]


@_backward.register_fake
def _(saved: Any, logsumexp_grad: Any, wanted: list[bool], vectors: Any, captured: Any, *_: Any) -> Any:
    return [it for it in _new_gradients([*vectors, *captured], wanted) if it is not None]


def _save(ctx: Any, inputs: Any, output: Any) -> None:
    vectors, captured, lists, lists_by_keys, *ctx.settings = inputs
    ctx.save_for_backward(*output[:2], *vectors, *lists, *lists_by_keys, *captured)
    ctx.mark_non_differentiable(output[2])
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, grad: Tensor | None, logsumexp_grad: Tensor | None, _: Any) -> Any:
    out, logsumexp, *tensors = ctx.saved_tensors
    vectors, lists, lists_by_keys, captured = tensors[:3], tensors[3:7], tensors[7:11], tensors[11:]
    wanted = [it.requires_grad for it in (*vectors, *captured)]
    saved = [torch.zeros_like(out) if grad is None else grad, out, logsumexp]
    found = iter(
        _backward(saved, logsumexp_grad, wanted, vectors, captured, lists, lists_by_keys, *ctx.settings)
    )
    grads = [next(found) if it else None for it in wanted]
    return grads[:3], grads[3:], *(_nothing_for(it) for it in ctx.needs_input_grad[2:])


def _nothing_for(needs: Any) -> Any:
    return [None] * len(needs) if isinstance(needs, list) else None


_forward.register_autograd(_differentiate, setup_context=_save)


def _attend(
    vectors: Sequence[Tensor], block_mask: Sequence[Any], scale: float, captured: Any, *rule: Any
) -> tuple[Tensor, Tensor, Tensor]:
    query, key, value = _autocast(vectors)
    key, value = (it.expand(query.size(0), -1, -1, -1) for it in (key, value))
    captured = [captured_tensor(it, query) for it in captured]
    lists = list(block_mask[2:6]), list(block_mask[6:10]), list(block_mask[-2:])
    out, logsumexp, peaks = _forward([query, key, value], captured, *lists, scale, *rule)
    # PyTorch counts both in powers of two.
    return out, logsumexp.masked_fill(peaks == -math.inf, -math.inf) / math.log(2), peaks / math.log(2)


def rewrite(call: Node) -> None:
    arguments: Any = call.args
    vectors = [it.meta.get("example_value", it.meta.get("val")) for it in arguments[:3]]
    try:
        if not all(it.is_vk and all(size != 0 for size in map(example_of, it.shape)) for it in vectors):
            raise functions.NoFormulaError("it is empty, or on another device")
        rule = trace_rule(call)
    except functions.NoFormulaError:
        call.target = _attend_densely
    else:
        call.target = _attend
        call.args = arguments[:3], arguments[4][:-1], arguments[5], rule.captured, rule.text, rule.learned
