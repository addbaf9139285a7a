"""Functions that take a device's name, or that mean CUDA when they are given none."""

import functools
import inspect
from typing import Any

import torch
import torch.distributed as dist
from torch.profiler import ProfilerActivity
from torch.utils._device import DeviceContext

from torch_vk._patches.names import translate
from torch_vk._patches.patching import Function, stand_in_for, wrap
from torch_vk._redirect.calls import replace_outside_torch, translate_arguments, translating


def _make_scaler(original: Function, scaler: Any, device: Any = None, *args: Any, **kwargs: Any) -> None:
    original(scaler, translate(device or "vk"), *args, **kwargs)


def _redirect_mixed_precision() -> None:
    translate_arguments(torch.autocast, "__init__")
    wrap(torch.amp.GradScaler, "__init__")(_make_scaler)
    for module in (torch.amp, torch.amp.autocast_mode):
        for name in ("custom_fwd", "custom_bwd", "is_autocast_available"):
            translate_arguments(module, name)
    is_enabled, set_enabled = translating(torch.is_autocast_enabled), translating(torch.set_autocast_enabled)
    replacements: dict[str, Function] = {
        "is_autocast_enabled": lambda device_type="vk": is_enabled(device_type),
        "set_autocast_enabled": lambda *args: set_enabled(*("vk", *args)[-2:]),
        "get_autocast_dtype": translating(torch.get_autocast_dtype),
        "set_autocast_dtype": translating(torch.set_autocast_dtype),
        "get_autocast_gpu_dtype": functools.partial(torch.get_autocast_dtype, "vk"),
        "set_autocast_gpu_dtype": functools.partial(torch.set_autocast_dtype, "vk"),
    }
    for name in replacements.keys() & vars(torch).keys():
        replace_outside_torch(torch, name, replacements[name])


def _translate_activities(value: Any) -> Any:
    if not isinstance(value, list | tuple | set):
        return value
    return [ProfilerActivity.PrivateUse1 if item == ProfilerActivity.CUDA else item for item in value]


def _redirect_profilers() -> None:
    translate_arguments(torch.profiler.profile, "__init__", _translate_activities)

    @wrap(torch.autograd.profiler.profile, "__init__")
    def make_profile(original: Function, *args: Any, use_cuda: bool = False, **kwargs: Any) -> None:
        device = "vk" if use_cuda else translate(kwargs.get("use_device"))
        original(*args, **{**kwargs, "use_device": device})

    @wrap(torch.autograd.profiler.emit_nvtx, "__init__")
    def make_markers(original: Function, markers: Any, *args: Any, **kwargs: Any) -> None:
        original(markers, enabled=False)


def _with_gloo_for_nccl(original: Function, *args: Any, **kwargs: Any) -> Any:
    call = inspect.signature(original).bind(*args, **kwargs)
    if "nccl" in str(call.arguments.get("backend")).lower():
        call.arguments["backend"] = "gloo"
    return translating(original)(*call.args, **call.kwargs)


def _redirect_process_groups() -> None:
    for name in ("init_process_group", "new_group"):
        wrap(dist, name, everywhere=True)(_with_gloo_for_nccl)
    wrap(dist, "init_device_mesh", everywhere=True)(
        lambda original, *args, **kwargs: translating(original)(*args, **kwargs)
    )
    translate_arguments(dist.DeviceMesh, "__init__")


def install() -> None:
    _redirect_mixed_precision()
    _redirect_profilers()
    translate_arguments(DeviceContext, "__init__")
    wrap(torch.accelerator._utils, "_get_device_index", everywhere=True)(
        lambda original, device, *args, **kwargs: original(translate(device), *args, **kwargs)
    )
    replace_outside_torch(torch, "get_device_module", translating(torch.get_device_module))
    torch.random.fork_rng = functools.partial(translating(torch.random.fork_rng), device_type="vk")
    torch.Generator = stand_in_for(torch.Generator, translating(torch.Generator), __module__="torch")
    if dist.is_available():
        _redirect_process_groups()
