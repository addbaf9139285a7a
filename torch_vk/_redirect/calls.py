"""Ways to reroute a call."""

import functools
import sys
from typing import Any

from torch_vk._patches.names import translate
from torch_vk._patches.patching import Function

_FOLDS_CONSTANTS = "torch._dynamo.variables.torch"  # makes calls on behalf of compiled code


def translating(function: Function, change: Function = translate) -> Any:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*map(change, args), **{name: change(value) for name, value in kwargs.items()})

    return call


def translate_arguments(owner: Any, name: str, change: Function = translate) -> None:
    setattr(owner, name, translating(getattr(owner, name), change))


def outside_torch(original: Function, replacement: Function) -> Function:
    """PyTorch knows "vk" by its own name, and would call into CUDA if it were told that there is one."""

    @functools.wraps(original, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        caller = sys._getframe(1).f_globals.get("__name__", "")
        inside_torch = caller.partition(".")[0] == "torch" and caller != _FOLDS_CONSTANTS
        return (original if inside_torch else replacement)(*args, **kwargs)

    return call


def replace_outside_torch(owner: Any, name: str, replacement: Function) -> None:
    setattr(owner, name, outside_torch(getattr(owner, name), replacement))
