"""The forms of attention for which PyTorch chooses by the device's name."""

from typing import Any

import torch

from torch_vk._patches.imports import when_imported
from torch_vk._patches.patching import Function, wrap

_CHECKED = ("key", "value", "attn_mask")


def install() -> None:
    @when_imported("torch.nn.attention.flex_attention")
    def allow_flex_attention(module: Any) -> None:
        wrap(module, "_validate_device")(
            lambda original, query, *others: None if query.is_vk else original(query, *others)
        )

    @when_imported("torch._higher_order_ops.flex_attention")
    def cast_flex_attention(module: Any) -> None:
        key = torch._C.DispatchKey.AutocastPrivateUse1
        if key in module.flex_attention.py_kernels:  # as in later versions
            return

        @module.flex_attention.py_impl(key)
        def autocast(*args: Any) -> Any:
            vectors = torch.amp.autocast_mode._cast(args[:3], "vk", torch.get_autocast_dtype("vk"))
            with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(key)):
                return module.flex_attention(*vectors, *args[3:])

    @when_imported("torch.nested._internal.sdpa")
    def attend_over_jagged_batches(sdpa: Any) -> None:
        """PyTorch's own way needs strided nested tensors."""
        from torch_vk._patches import packed_attention

        @wrap(sdpa, "jagged_scaled_dot_product_attention", everywhere=True)
        def attend(original: Function, query: Any, *args: Any, **kwargs: Any) -> Any:
            is_ours = query.is_vk and query.dim() == 4 and getattr(query, "_ragged_idx", None) == 2
            if not is_ours:
                return original(query, *args, **kwargs)
            sdpa._validate_sdpa_input(query, *args[:3], **{it: kwargs[it] for it in _CHECKED if it in kwargs})
            return packed_attention.attend_jagged(query, *args, **kwargs)

    @when_imported("torch.nn.attention.varlen")
    def attend_over_packed_sequences(varlen: Any) -> None:
        from torch_vk._patches import packed_attention

        packed_attention.register_varlen(varlen)
