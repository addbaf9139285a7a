"""Makes "cuda" and "mps" mean "vk", for programs that know no other accelerator.

A `torch.device("cuda")` stays what it is, and is translated where it is used. Libraries therefore
take the paths that they have for CUDA, where most would reject an unknown name.
"""

import atexit
import functools
import multiprocessing.spawn
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch.overrides import TorchFunctionMode
from torch.profiler import ProfilerActivity
from torch.utils._device import DeviceContext

from torch_vk import vk

_ALIASES = ("cuda", "mps")
_FOLDS_CONSTANTS = "torch._dynamo.variables.torch"  # makes calls on behalf of compiled code
_LEGACY_TYPES = ("Float", "Double", "Half", "BFloat16", "Long", "Int", "Short", "Char", "Byte", "Bool")


def _translate(value: Any) -> Any:
    """A name or device with "vk" in place of an alias. Anything else comes back as it is."""
    if isinstance(value, torch.device):
        return torch.device("vk", value.index) if value.type in _ALIASES else value
    if isinstance(value, str):
        kind, colon, index = value.partition(":")
        return f"vk{colon}{index}" if kind in _ALIASES else value
    return value


def _translating(function: Callable[..., Any], translate: Callable[[Any], Any] = _translate) -> Any:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*map(translate, args), **{name: translate(value) for name, value in kwargs.items()})

    return call


def _translate_arguments(owner: Any, name: str, translate: Callable[[Any], Any] = _translate) -> None:
    setattr(owner, name, _translating(getattr(owner, name), translate))


def _replace_outside_torch(owner: Any, name: str, replacement: Callable[..., Any]) -> None:
    """PyTorch knows "vk" by its own name, and would call into CUDA if it were told that there is one."""
    original = getattr(owner, name)

    @functools.wraps(original, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        caller = sys._getframe(1).f_globals.get("__name__", "")
        inside_torch = caller.partition(".")[0] == "torch" and caller != _FOLDS_CONSTANTS
        return (original if inside_torch else replacement)(*args, **kwargs)

    setattr(owner, name, call)


class _StandIn(type):
    """A class that cannot be patched, with another way to make its instances."""

    make: Callable[..., Any]
    recognizes: Callable[[Any], bool]

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return cls.make(*args, **kwargs)

    def __instancecheck__(cls, instance: Any) -> bool:
        return cls.recognizes(instance)


def _legacy_type(name: str) -> _StandIn:
    on_cpu = getattr(torch, name)
    members = {
        "dtype": on_cpu.dtype,
        "make": lambda *args: on_cpu(*(it.cpu() if torch.is_tensor(it) else it for it in args)).to("vk"),
        "recognizes": lambda it: torch.is_tensor(it) and it.is_vk and it.dtype == on_cpu.dtype,
    }
    return _StandIn(name, (), members)


def _cuda(
    tensor: torch.Tensor, device: Any = None, non_blocking: bool = False, **options: Any
) -> torch.Tensor:
    return tensor.to("vk" if device is None else _translate(device), non_blocking=non_blocking, **options)


def _legacy_dtype(kind: Any) -> torch.dtype | None:
    """The dtype of a type such as `torch.cuda.FloatTensor`, or of its name."""
    if isinstance(kind, str) and kind.startswith("torch.cuda."):
        kind = getattr(torch.cuda, kind.removeprefix("torch.cuda."))
    return vars(kind).get("dtype") if isinstance(kind, _StandIn) else None


def _type(tensor: torch.Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    if legacy := _legacy_dtype(dtype):
        return tensor.to("vk", legacy, non_blocking)
    return torch._C.TensorBase.type(tensor, dtype, non_blocking)


def _set_default_tensor_type(original: Callable[[Any], None], kind: Any) -> None:
    if legacy := _legacy_dtype(kind):
        torch.set_default_dtype(legacy)
    else:
        original(kind)
    torch.set_default_device("vk" if legacy else None)


def _to(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
    return torch._C.TensorBase.to(tensor, *map(_translate, args), **kwargs)


_REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    torch.Tensor.cuda: _cuda,
    torch.Tensor.to: _to,
    torch.Tensor.type: _type,
    torch.Tensor.is_cuda.__get__: lambda tensor: tensor.device.type == "vk",
}


class _Redirection(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if "device" in kwargs and func is not torch.device:
            kwargs = {**kwargs, "device": _translate(kwargs["device"])}
        return _REPLACEMENTS.get(func, func)(*args, **kwargs)


def _redirected(function: Callable[..., Any]) -> Any:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        with _Redirection():
            return function(*args, **kwargs)

    return call


class _RedirectWhenUnpickled:
    def __reduce__(self) -> tuple[Callable[[], None], tuple[()]]:
        return redirect, ()


def _redirect_tensors() -> None:
    _Redirection().__enter__()
    # A mode serves one thread, and is off inside the functions that it has caught, such as backward().
    threading.Thread._bootstrap_inner = _redirected(threading.Thread._bootstrap_inner)  # type: ignore[attr-defined]
    torch.autograd._engine_run_backward = _redirected(torch.autograd._engine_run_backward)
    prepare = multiprocessing.spawn.get_preparation_data
    multiprocessing.spawn.get_preparation_data = lambda name: {
        **prepare(name),
        "vk": _RedirectWhenUnpickled(),
    }

    def restore(storage: torch.UntypedStorage, location: str) -> torch.UntypedStorage | None:
        target = _translate(location)
        return None if target == location else torch.serialization.default_restore_location(storage, target)

    torch.serialization.register_package(0, lambda storage: None, restore)


def _redirect_device_modules() -> None:
    _translate_arguments(vk.device, "__init__")
    _translate_arguments(vk.Stream, "__new__")
    stand_ins: dict[str, Any] = {
        **{name: getattr(vk, name) for name in vk.__all__},
        # Older than any architecture that a library has special kernels for.
        "get_device_capability": lambda device=None: (0, 0),
        "get_device_properties": _properties,
        "device_count": _device_count,
        "current_allocated_memory": vk.memory_allocated,
        "driver_allocated_memory": vk.memory_reserved,
        "recommended_max_memory": lambda: vk.mem_get_info()[1],
        "is_built": vk.is_available,
    }
    for module in (torch.cuda, torch.cuda.memory, torch.cuda.random, torch.mps, torch.backends.mps):
        for name in stand_ins.keys() & vars(module).keys():
            stand_in = stand_ins[name]
            if isinstance(stand_in, type) or not callable(stand_in):
                setattr(module, name, stand_in)
            else:
                _replace_outside_torch(module, name, _translating(stand_in))
    for name in ("range_push", "range_pop", "mark"):  # markers for NVIDIA's tools
        setattr(torch.cuda.nvtx, name, lambda *message: None)
    for prefix in _LEGACY_TYPES:
        setattr(torch.cuda, f"{prefix}Tensor", _legacy_type(f"{prefix}Tensor"))
    torch.set_default_tensor_type = functools.partial(_set_default_tensor_type, torch.set_default_tensor_type)


def _device_count() -> int:
    """One for each process. Libraries use all devices, but a second is often a weak integrated GPU."""
    return min(vk.device_count(), int(os.environ.get("LOCAL_WORLD_SIZE", "1")))


def _properties(device: Any = None) -> Any:
    properties = vk.get_device_properties(device)
    properties.major = properties.minor = 0
    return properties


def _translate_activities(value: Any) -> Any:
    if not isinstance(value, list | tuple | set):
        return value
    return [ProfilerActivity.PrivateUse1 if item == ProfilerActivity.CUDA else item for item in value]


def _translate_backend(value: Any) -> Any:
    return "gloo" if isinstance(value, str) and value.lower().endswith("nccl") else _translate(value)


def _redirect_arguments() -> None:
    for owner in (torch.autocast, torch.amp.GradScaler, DeviceContext, torch.autograd.profiler.profile):
        _translate_arguments(owner, "__init__")
    for name in ("custom_fwd", "custom_bwd"):
        _translate_arguments(torch.amp, name)
    for name in ("synchronize", "current_stream", "set_device_index"):
        _translate_arguments(torch.accelerator, name)
    _translate_arguments(torch.profiler.profile, "__init__", _translate_activities)
    for name in ("is_autocast_enabled", "get_autocast_dtype", "get_device_module"):
        _replace_outside_torch(torch, name, _translating(getattr(torch, name)))
    torch.random.fork_rng = functools.partial(_translating(torch.random.fork_rng), device_type="vk")
    generator = torch.Generator
    members = {"make": _translating(generator), "recognizes": lambda it: isinstance(it, generator)}
    torch.Generator = _StandIn("Generator", (), {**members, "__module__": "torch"})
    if dist.is_available():
        for name in ("init_process_group", "new_group"):
            _translate_arguments(dist, name, _translate_backend)


def _list_fallbacks() -> None:
    counts = sorted(vk.cpu_fallbacks().items(), key=lambda item: -item[1])
    if counts:
        lines = (f"{count:>10}  {name}" for name, count in counts)
        print("torch-vk: these operators ran on the CPU, this many times:", *lines, sep="\n", file=sys.stderr)


@functools.cache
def redirect() -> None:
    """From now on "cuda" and "mps" mean "vk". Call it before importing other libraries."""
    _redirect_device_modules()
    _redirect_arguments()
    _redirect_tensors()
    atexit.register(_list_fallbacks)
