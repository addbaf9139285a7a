"""A trace that fails stays inside the graph's `with` blocks. To go on after one, they must be left."""

import contextlib
from collections.abc import Iterator

import torch
from torch._C import _autograd, _functorch
from torch.autograd import forward_ad
from torch.nn import attention


def _autocast_nesting() -> int:
    torch.autocast_increment_nesting()
    return torch.autocast_decrement_nesting()


def _unnest_autocast(nesting: int) -> None:
    """Or its cache would never be cleared, and later steps would get old weights."""
    while _autocast_nesting() > nesting:
        torch.autocast_decrement_nesting()
    torch.clear_autocast_cache()


def _leave_forward_mode() -> None:
    with contextlib.suppress(RuntimeError):  # nothing else tells whether it was entered
        torch._C._exit_dual_level(level=0)


@contextlib.contextmanager
def left_on_failure() -> Iterator[None]:
    with attention.sdpa_kernel(attention._cur_sdpa_kernel_backends()), contextlib.ExitStack() as undo:
        undo.callback(_unnest_autocast, _autocast_nesting())
        undo.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
        for device in ("vk", "cpu"):
            undo.callback(torch.set_autocast_enabled, device, torch.is_autocast_enabled(device))
            undo.callback(torch.set_autocast_dtype, device, torch.get_autocast_dtype(device))
        if forward_ad._current_level < 0:
            undo.callback(_leave_forward_mode)
        undo.callback(torch._C._set_fwd_grad_enabled, torch._C._is_fwd_grad_enabled())
        undo.callback(
            _functorch.pop_dynamic_layer_stack_and_undo_to_depth, _functorch.get_dynamic_layer_stack_depth()
        )
        if _autograd._saved_tensors_hooks_is_enabled():  # type: ignore[attr-defined]
            undo.callback(_autograd._saved_tensors_hooks_enable)
        yield
        undo.pop_all()
