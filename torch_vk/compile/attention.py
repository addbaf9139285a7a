"""Keeps attention whole while a graph is traced. PyTorch's own operator reads its seed on the host."""

from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from torch_vk import _C
from torch_vk.compile.state import is_compiling

aten = torch.ops.aten

_PROBLEM = "Tensor query, Tensor key, Tensor value, Tensor? mask, float dropout, bool causal, float? scale"
_library = torch.library.Library("torch_vk", "FRAGMENT")
_library.define(f"attention({_PROBLEM}) -> (Tensor, Tensor, Tensor)")
_library.define(
    f"attention.drawing({_PROBLEM}) -> (Tensor, Tensor, Tensor)", tags=torch.Tag.nondeterministic_seeded
)
_library.define(
    "attention_backward(Tensor grad, Tensor out, Tensor logsumexp, Tensor stream, "
    f"{_PROBLEM}, bool[] wanted) -> Tensor[]"
)


def _forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout: float,
    causal: bool,
    scale: float | None,
) -> Any:
    results = aten._scaled_dot_product_fused_attention_overrideable(
        query, key, value, mask, dropout, causal, scale=scale
    )
    # Without dropout the graph stays free of host tensors, so that it can be replayed.
    return results[0], results[1], torch.stack(results[6:8]) if dropout > 0 else query.new_empty(0)


def _traced_forward(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, dropout: float, *_: Any
) -> Any:
    out = _C.new_attention_result(query, value, dropout)
    logsumexp = query.new_empty(query.shape[:3], dtype=torch.promote_types(query.dtype, torch.float32))
    return (
        out,
        logsumexp,
        torch.empty(2, dtype=torch.int64, device="cpu") if dropout > 0 else query.new_empty(0),
    )


def _backward(grad: Tensor, out: Tensor, logsumexp: Tensor, stream: Tensor, *problem: Any) -> list[Tensor]:
    *tensors, dropout, causal, scale, wanted = problem
    seed, offset = stream if dropout > 0 else torch.zeros(2, dtype=torch.int64, device="cpu")
    with torch.no_grad():
        grads = aten._scaled_dot_product_fused_attention_overrideable_backward(
            grad,
            *tensors,
            wanted,
            out,
            logsumexp,
            None,
            None,
            0,
            0,
            dropout,
            causal,
            seed,
            offset,
            scale=scale,
        )
    return [it for it, is_wanted in zip(grads, wanted, strict=True) if is_wanted]


def _traced_backward(
    grad: Tensor, out: Tensor, logsumexp: Tensor, stream: Tensor, *problem: Any
) -> list[Tensor]:
    return [torch.empty_like(it) for it, is_wanted in zip(problem, problem[-1], strict=False) if is_wanted]


def _save(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.save_for_backward(*output, *inputs[:4])
    ctx.mark_non_differentiable(*output[1:])
    ctx.settings = inputs[4:]


def _differentiate(ctx: Any, grad: Tensor, *_: Any) -> Any:
    wanted = list(ctx.needs_input_grad[:4])
    grads = iter(torch.ops.torch_vk.attention_backward(grad, *ctx.saved_tensors, *ctx.settings, wanted))
    return (*(next(grads) if it else None for it in wanted), None, None, None)


def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    def attend(*tensors: Tensor | None) -> Tensor:
        whole = torch.ops.torch_vk.attention
        return (whole.drawing if dropout_p > 0 else whole.default)(*tensors, dropout_p, is_causal, scale)[0]

    problem = query, key, value, attn_mask, dropout_p, is_causal
    are_plain = not any(is_traceable_wrapper_subclass(it) for it in problem[:4])
    if is_compiling() and are_plain and (out := _C.attend_whole(*problem, enable_gqa, attend)) is not None:
        return out
    operator = aten.scaled_dot_product_attention.default
    return operator._op_dk(DispatchKey.AutogradPrivateUse1, *problem, scale=scale, enable_gqa=enable_gqa)


def install() -> None:
    for name in ("attention", "attention.drawing"):
        _library.impl(name, _forward, "PrivateUse1")
        torch.library.register_fake(f"torch_vk::{name}", _traced_forward, lib=_library)
        torch.library.register_autograd(
            f"torch_vk::{name}", _differentiate, setup_context=_save, lib=_library
        )
    _library.impl("attention_backward", _backward, "PrivateUse1")
    torch.library.register_fake("torch_vk::attention_backward", _traced_backward, lib=_library)
    aten.scaled_dot_product_attention.default.py_impl(DispatchKey.AutogradPrivateUse1)(_attend)
