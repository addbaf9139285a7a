"""For a library's function that asks `torch.cuda` whether it may go on, but then needs nothing of CUDA."""

import inspect
import types
from typing import Any

import torch

from torch_vk._patches.patching import Function


class _Overlay:
    def __init__(self, module: Any, **names: Any) -> None:
        vars(self).update(names, _module=module)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)


def with_cuda_answering(function: Function, **answers: Any) -> Function:
    """A copy of the function or method, to which these functions of `torch.cuda` give these answers."""
    own: Any = getattr(function, "__func__", function)
    cuda = _Overlay(torch.cuda, **{name: lambda *_, it=it: it for name, it in answers.items()})
    names = own.__globals__ | {"torch": _Overlay(torch, cuda=cuda)}
    copy = types.FunctionType(own.__code__, names, own.__name__, own.__defaults__, own.__closure__)
    copy.__kwdefaults__ = own.__kwdefaults__
    return types.MethodType(copy, function.__self__) if inspect.ismethod(function) else copy
