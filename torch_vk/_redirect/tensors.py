"""Tensor factories and methods, and the legacy types such as `torch.cuda.FloatTensor`."""

import functools
import threading
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from torch_vk._patches.names import translate
from torch_vk._patches.patching import Function, StandIn, wrap
from torch_vk._redirect.calls import translating

_LEGACY_TYPES = ("Float", "Double", "Half", "BFloat16", "Long", "Int", "Short", "Char", "Byte", "Bool")


def _legacy_type(name: str) -> StandIn:
    on_cpu = getattr(torch, name)

    def make(*args: Any, device: Any = None) -> torch.Tensor:
        if args and torch.is_storage(args[0]):
            return torch.empty(0, dtype=on_cpu.dtype, device=args[0].device).set_(args[0])
        return _cuda(on_cpu(*(it.cpu() if torch.is_tensor(it) else it for it in args)), device)

    members = {
        "dtype": on_cpu.dtype,
        "is_cuda": True,
        "make": make,
        "recognizes": lambda it: torch.is_tensor(it) and it.is_vk and it.dtype == on_cpu.dtype,
    }
    return StandIn(name, (), members)


def _legacy_dtype(kind: Any) -> torch.dtype | None:
    """The dtype of a type such as `torch.cuda.FloatTensor`, or of its name."""
    if isinstance(kind, str) and kind.startswith("torch.cuda."):
        kind = getattr(torch.cuda, kind.removeprefix("torch.cuda."), None)
    return vars(kind).get("dtype") if isinstance(kind, StandIn) else None


def _cuda(
    tensor: torch.Tensor, device: Any = None, non_blocking: bool = False, **options: Any
) -> torch.Tensor:
    return tensor.to("vk" if device is None else translate(device), non_blocking=non_blocking, **options)


def _type(tensor: torch.Tensor, dtype: Any = None, non_blocking: bool = False, **options: Any) -> Any:
    if dtype is None:
        name = torch._C.TensorBase.type(tensor)
        as_cuda = name.replace("torch.vk.", "torch.cuda.")
        return as_cuda if _legacy_dtype(as_cuda) else name
    if legacy := _legacy_dtype(dtype):
        return tensor.to(tensor.device if tensor.is_vk else "vk", legacy, non_blocking, **options)
    return torch._C.TensorBase.type(tensor, dtype, non_blocking, **options)


def _set_default_tensor_type(original: Function, kind: Any) -> None:
    if legacy := _legacy_dtype(kind):
        torch.set_default_dtype(legacy)
    else:
        original(kind)
    torch.set_default_device("vk" if legacy else None)


def _to(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
    return torch._C.TensorBase.to(tensor, *map(translate, args), **kwargs)


_REPLACEMENTS: dict[Any, Function] = {
    torch.Tensor.cuda: _cuda,
    torch.Tensor.to: _to,
    torch.Tensor.type: _type,
    torch.Tensor.is_cuda.__get__: lambda tensor: tensor.device.type == "vk",
    # These also take a device by position.
    **{it: translating(it) for it in (torch.Tensor.pin_memory, torch.Tensor.is_pinned)},
}


class _Redirection(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if "device" in kwargs and func is not torch.device:
            kwargs = {**kwargs, "device": translate(kwargs["device"])}
        return _REPLACEMENTS.get(func, func)(*args, **kwargs)


def _redirected(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    with _Redirection():
        return original(*args, **kwargs)


def install() -> None:
    for prefix in _LEGACY_TYPES:
        setattr(torch.cuda, f"{prefix}Tensor", _legacy_type(f"{prefix}Tensor"))
    torch.set_default_tensor_type = functools.partial(_set_default_tensor_type, torch.set_default_tensor_type)
    _Redirection().__enter__()
    # A mode serves one thread, and is off inside the functions that it has caught, such as backward().
    wrap(threading.Thread, "_bootstrap_inner")(_redirected)
    wrap(torch.autograd, "_engine_run_backward")(_redirected)
