"""Ways to reroute a call."""

import functools
import sys
from typing import Any

from torch_vk._patches.names import translate
from torch_vk._patches.patching import Function

# By its own name. These would call into CUDA if told that there is one.
_KNOW_VK = ("torch", "bitsandbytes", "triton")

# For each function that `outside_torch` made, the original and its replacement.
routes: dict[Function, tuple[Function, Function]] = {}


def is_redirected(module: str) -> bool:
    return module.partition(".")[0] not in _KNOW_VK


def calling_module(depth: int) -> str:
    return sys._getframe(depth + 1).f_globals.get("__name__", "")


def translating(function: Function, change: Function = translate) -> Any:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*map(change, args), **{name: change(value) for name, value in kwargs.items()})

    return call


def translate_arguments(owner: Any, name: str, change: Function = translate) -> None:
    setattr(owner, name, translating(getattr(owner, name), change))


def outside_torch(original: Function, replacement: Function) -> Function:
    @functools.wraps(original, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        return (replacement if is_redirected(calling_module(1)) else original)(*args, **kwargs)

    routes[call] = original, replacement
    return call


def replace_outside_torch(owner: Any, name: str, replacement: Function) -> None:
    setattr(owner, name, outside_torch(getattr(owner, name), replacement))
