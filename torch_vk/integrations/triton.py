"""Triton has one active driver. Where that is another GPU's, a call with "vk" tensors borrows the place."""

import functools
import importlib
from typing import Any

from torch.utils._pytree import tree_leaves

from torch_vk._patches.imports import when_imported
from torch_vk._patches.patching import Function, wrap


@functools.cache
def _our_driver() -> Any:
    return importlib.import_module("torch_vk_plugins.triton.driver").Driver()


@when_imported("triton")
def share_the_driver(triton: Any) -> None:
    choice = triton.runtime.driver

    def run(original: Function, kernel: Any, *args: Any, **kwargs: Any) -> Any:
        before = choice.active
        if before.get_current_device() == "vk" or not any(
            getattr(it, "is_vk", False) for it in tree_leaves((args, kwargs))
        ):
            return original(kernel, *args, **kwargs)
        choice.set_active(_our_driver())
        try:
            return original(kernel, *args, **kwargs)
        finally:
            choice.set_active(before)

    for kind in (triton.runtime.JITFunction, triton.runtime.Autotuner):
        wrap(kind, "run")(run)
