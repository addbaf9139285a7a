"""Ways to reroute a call."""

import functools
import sys
from typing import Any

from torch_vk._patches.names import translate
from torch_vk._patches.patching import Function

_FOLDS_CONSTANTS = "torch._dynamo.variables.torch"  # makes calls on behalf of compiled code
# By its own name. These would call into CUDA if told that there is one.
_KNOW_VK = ("torch", "bitsandbytes", "triton")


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
        caller = calling_module(1)
        inside_torch = caller.partition(".")[0] in _KNOW_VK and caller != _FOLDS_CONSTANTS
        return (original if inside_torch else replacement)(*args, **kwargs)

    return call


def replace_outside_torch(owner: Any, name: str, replacement: Function) -> None:
    setattr(owner, name, outside_torch(getattr(owner, name), replacement))
