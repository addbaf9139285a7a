"""Tells Dynamo about "vk", whichever backend takes its graphs."""

import contextlib
import types
from typing import Any

import torch
from torch._dynamo.device_interface import DeviceInterface, register_interface_for_device
from torch._dynamo.variables import UserDefinedClassVariable, UserFunctionVariable

from torch_vk import vk
from torch_vk._patches.patching import Function, override, wrap
from torch_vk._versions import DYNAMO_FREEZES_DEFAULTS
from torch_vk.compile import attention, layouts, replay, upsampling
from torch_vk.vk.devices import DeviceLike, index_of


class _Interface(DeviceInterface):
    class Worker:
        current_device = staticmethod(vk.current_device)

    device = vk.device
    current_device = staticmethod(vk.current_device)
    device_count = staticmethod(vk.device_count)
    is_available = staticmethod(vk.is_available)
    synchronize = staticmethod(vk.synchronize)

    @staticmethod
    def get_device_properties(device: Any = None) -> Any:
        return types.SimpleNamespace(multi_processor_count=1)  # only for splitting reductions

    @staticmethod
    def is_triton_capable(device: Any = None) -> bool:
        return True

    @staticmethod
    def get_compute_capability(device: Any = None) -> int:
        return 0


def _stream(device: DeviceLike = None, priority: int = 0) -> torch.Stream:
    return torch.Stream(torch.device("vk", index_of(device)), priority=priority)


def _event(enable_timing: bool = False, blocking: bool = False) -> torch.Event:
    return torch.Event(torch.device("vk"), enable_timing=enable_timing, blocking=blocking)


def _device(device: DeviceLike) -> Any:
    index = index_of(device)
    return torch.accelerator.device_index(index) if index >= 0 else contextlib.nullcontext()


def _device_of(obj: torch.Tensor) -> Any:
    return _device(obj.device if obj.device.type == "vk" else -1)


def _stream_context(stream: torch.Stream | None) -> Any:
    return contextlib.nullcontext() if stream is None else stream


# What Dynamo calls in place of our classes, which makes the objects of PyTorch's that it knows.
_MAKERS: dict[type, Function] = {
    vk.Stream: _stream,
    vk.Event: _event,
    vk.StreamContext: _stream_context,
    vk.device: _device,
    vk.device_of: _device_of,
}


def _make(traced_class: UserDefinedClassVariable, tx: Any, args: Any, kwargs: Any) -> Any:
    return UserFunctionVariable(_MAKERS[traced_class.value]).call_function(tx, args, kwargs)


def _reset(original: Function) -> None:
    replay.forget_all()
    original()


def install() -> None:
    register_interface_for_device("vk", _Interface)
    if DYNAMO_FREEZES_DEFAULTS:  # a function's default arguments would keep their first values
        torch._dynamo.config.skip_guards_on_constant_func_defaults = False
    for function in (
        vk.device_count,
        vk.is_available,
        vk.is_initialized,
        vk.is_tf32_supported,
        vk.get_device_capability,
        vk.get_device_name,
    ):
        torch.compiler.assume_constant_result(function)
    wrap(torch._dynamo, "reset")(_reset)
    override(
        UserDefinedClassVariable,
        "call_function",
        lambda it, *_, **__: any(it.value is ours for ours in _MAKERS),
        _make,
    )
    attention.install()
    layouts.install()
    upsampling.install()
