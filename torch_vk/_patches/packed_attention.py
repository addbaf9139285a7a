"""Attention over sequences that lie end to end: `varlen_attn`, and jagged tensors."""

from typing import Any

import torch
from torch import Tensor

from torch_vk import _C

_NO_WINDOW, _CAUSAL = [-1, -1], [-1, 0]


def _as_sample(vectors: Tensor) -> Tensor:
    """From (position, head, feature)."""
    return vectors.transpose(0, 1)[None]


def _are_empty(vectors: list[Tensor]) -> bool:
    return any(it.numel() == 0 for it in vectors)


def _attend_into(out: Tensor, vectors: list[Tensor], *settings: Any) -> Tensor:
    """Gives the logsumexp, by head and position."""
    if _are_empty(vectors):
        out.zero_()
        return _new_logsumexp(vectors[0]).zero_()
    return _C.SparseAttention.packed(list(map(_as_sample, vectors)), *settings).forward(_as_sample(out))[0][0]


def _new_logsumexp(query: Tensor) -> Tensor:
    return query.new_empty(
        query.size(1), query.size(0), dtype=torch.promote_types(query.dtype, torch.float32)
    )


def _new_result(query: Tensor, value: Tensor) -> Tensor:
    return (
        torch.empty_like(query)
        if value.size(-1) == query.size(2)
        else query.new_empty(*query.shape[:2], value.size(-1))
    )


def _gradients(
    grad: Tensor, out: Tensor, logsumexp: Tensor, vectors: list[Tensor], *settings: Any
) -> list[Tensor]:
    if _are_empty(vectors):
        return [torch.zeros_like(it) for it in vectors]
    grads = [torch.empty_like(it) for it in vectors]
    problem = _C.SparseAttention.packed(list(map(_as_sample, vectors)), *settings)
    problem.backward(
        [_as_sample(grad), _as_sample(out), logsumexp[None]], list(map(_as_sample, grads)), None, None, []
    )
    return grads


def _varlen_settings(
    query_starts: Tensor,
    key_starts: Tensor,
    most_queries: int,
    most_keys: int,
    causal: bool = False,
    scale: float | None = None,
    window: list[int] | None = None,
    key_counts: Tensor | None = None,
) -> tuple[Any, ...]:
    before, after = window or _NO_WINDOW
    starts = query_starts, key_starts, key_counts
    return scale, starts, (most_queries, most_keys), (before, 0 if causal else after), True, 0.0, (0, 0)


def _varlen_into(out: Tensor, query: Tensor, key: Tensor, value: Tensor, *arguments: Any) -> Tensor:
    """Later versions of PyTorch have more arguments, and none passes those that are at their defaults."""
    padded: list[Any] = [*arguments, *[None] * 10][:10]
    query_starts, key_starts, *settings, _, key_counts, pages = padded
    if pages is not None:
        key, value = (it[pages].flatten(0, 2) for it in (key, value))
        key_starts = torch.arange(len(pages) + 1, device=key.device) * (len(key) // len(pages))
    settings = [query_starts, key_starts, *settings, key_counts]
    return _attend_into(out, [query, key, value], *_varlen_settings(*settings))


def _varlen(query: Tensor, key: Tensor, value: Tensor, *arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
    out = _new_result(query, value)
    return out, _varlen_into(out, query, key, value, *arguments), query.new_zeros(2, dtype=torch.uint64)


def _varlen_backward(grad: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    (*vectors, out, logsumexp), settings, (_, *later_settings) = (
        arguments[:5],
        arguments[5:10],
        arguments[10:],
    )
    return tuple(_gradients(grad, out, logsumexp, vectors, *_varlen_settings(*settings, *later_settings)))


def register_varlen(varlen: Any) -> None:
    varlen._varlen_attn.register_kernel("vk", _varlen)
    varlen._varlen_attn_backward.register_kernel("vk", _varlen_backward)
    if hasattr(varlen, "_varlen_attn_out"):
        varlen._varlen_attn_out.register_kernel("vk", _varlen_into)


def _jagged_settings(
    stream: Tensor, starts: list[Tensor], longest: list[int], dropout: float, causal: bool, scale: Any
) -> Any:
    window, seed_and_offset = _CAUSAL if causal else _NO_WINDOW, stream.tolist() if dropout > 0 else (0, 0)
    return scale, (*starts, None), longest, window, False, dropout, seed_and_offset


@torch.library.custom_op(
    "torch_vk::jagged_attention", mutates_args=(), tags=(torch.Tag.nondeterministic_seeded,)
)
def _jagged(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    query_starts: Tensor,
    key_starts: Tensor,
    longest: list[int],
    dropout: float,
    causal: bool,
    scale: float | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The result, the logsumexp, and where dropout drew."""
    stream = torch.tensor(_C.draw_stream(query.device), device="cpu") if dropout > 0 else query.new_empty(0)
    out = _new_result(query, value)
    settings = _jagged_settings(stream, [query_starts, key_starts], longest, dropout, causal, scale)
    return out, _attend_into(out, [query, key, value], *settings), stream


@_jagged.register_fake
def _(query: Tensor, key: Tensor, value: Tensor, *settings: Any) -> Any:
    stream = torch.empty(2, dtype=torch.int64, device="cpu") if settings[3] > 0 else query.new_empty(0)
    return _new_result(query, value), _new_logsumexp(query), stream


@torch.library.custom_op("torch_vk::jagged_attention_backward", mutates_args=())
def _jagged_backward(
    grad: Tensor, saved: list[Tensor], longest: list[int], dropout: float, causal: bool, scale: float | None
) -> list[Tensor]:
    out, logsumexp, stream = saved[:3]
    return _gradients(
        grad,
        out,
        logsumexp,
        saved[3:6],
        *_jagged_settings(stream, saved[6:], longest, dropout, causal, scale),
    )


@_jagged_backward.register_fake
def _(grad: Tensor, saved: list[Tensor], *_: Any) -> list[Tensor]:
    return [torch.empty_like(it) for it in saved[3:6]]


def _save(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.save_for_backward(*output, *inputs[:5])
    ctx.mark_non_differentiable(*output[1:])
    ctx.settings = inputs[5:]


def _differentiate(ctx: Any, grad: Tensor, *_: Any) -> Any:
    return *_jagged_backward(grad, list(ctx.saved_tensors), *ctx.settings), *[None] * 6


_jagged.register_autograd(_differentiate, setup_context=_save)


def attend_jagged(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """For tensors of (sample, head, position, feature), ragged in their positions."""
    if not enable_gqa and key.size(1) not in (1, query.size(1)):
        raise RuntimeError(f"{query.size(1)} heads of queries and {key.size(1)} of keys need enable_gqa=True")
    rows = [it.transpose(1, 2) for it in (query, key, value)]
    queries, keys, values = (it if it.lengths() is None else it.contiguous() for it in rows)
    longest = [queries._get_max_seqlen(), keys._get_max_seqlen()]
    vectors = [it.values() for it in (queries, keys, values)]
    out = _jagged(*vectors, queries.offsets(), keys.offsets(), longest, dropout_p, is_causal, scale)[0]
    return torch.nested.nested_tensor_from_jagged(out, queries.offsets(), max_seqlen=longest[0]).transpose(
        1, 2
    )
