"""The names of `torch.cuda` and `torch.mps` that have a meaning on "vk"."""

import contextlib
import os
import uuid
from typing import Any

import torch

from torch_vk import vk
from torch_vk._patches.imports import when_imported
from torch_vk._redirect.calls import calling_module, replace_outside_torch
from torch_vk.integrations.comfyui import MODULES as COMFYUI_MODULES

# What CUDA's properties have, and Vulkan has no portable way to ask for.
_UNKNOWN_PROPERTIES = (
    "L2_cache_size", "clock_rate", "memory_clock_rate", "memory_bus_width", "regs_per_multiprocessor",
    "pci_bus_id", "pci_device_id", "pci_domain_id", "is_multi_gpu_board",
)  # fmt: skip
_LEAST_SHARED_MEMORY = 16384  # that Vulkan allows


def _device_count() -> int:
    """One for each process. Libraries use all devices, but a second is often a weak integrated GPU."""
    return min(vk.device_count(), int(os.environ.get("LOCAL_WORLD_SIZE", "1")))


def _properties(device: Any = None) -> Any:
    it = vk.get_device_properties(device)
    for_cuda = {
        **dict.fromkeys(_UNKNOWN_PROPERTIES, 0),
        **{
            f"shared_memory_per_{part}": _LEAST_SHARED_MEMORY
            for part in ("block", "block_optin", "multiprocessor")
        },
        "major": 0,
        "minor": 0,
        "multi_processor_count": (it.type == "cpu" and os.cpu_count()) or 1,
        "xcc_count": 1,
        "warp_size": max(it.sub_group_sizes, default=1),
        "max_threads_per_block": it.max_work_group_size,
        "max_threads_per_multi_processor": it.max_work_group_size,
        "is_integrated": int(it.type != "discrete"),
        "gcnArchName": it.name,
        "uuid": uuid.uuid5(uuid.NAMESPACE_OID, f"{it.name}:{vk.devices.index_of(device)}"),
    }
    return type(it)(**{**for_cuda, **vars(it)})


def _nested_memory_stats(device: Any = None) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for path, value in vk.memory_stats(device).items():
        *parents, leaf = path.split(".")
        level = nested
        for parent in parents:
            level = level.setdefault(parent, {})
        level[leaf] = value
    return nested


def _memory_used(device: Any = None) -> int:
    free, total = vk.mem_get_info(device)
    return total - free


def _limit_as_mps(fraction: float) -> None:
    """There 0 means no limit, and a limit may exceed the device's memory."""
    vk.set_per_process_memory_fraction(1.0 if fraction == 0 or 1 < fraction <= 2 else fraction)


def _has_mps() -> bool:
    """ComfyUI would take the machine for a Mac, and leave the GPU's memory unmanaged."""
    return vk.is_available() and calling_module(2) not in COMFYUI_MODULES


class _Runtime:
    """Of CUDA's runtime, what programs call without needing it to succeed."""

    class cudaError:
        success = 0

    _NOT_SUPPORTED = 801

    def cudaHostRegister(self, *args: Any) -> int:
        """Memory cannot be pinned where it lies."""
        return self._NOT_SUPPORTED

    def cudaProfilerStart(self) -> int:
        return self.cudaError.success

    cudaHostUnregister, cudaProfilerStop = cudaHostRegister, cudaProfilerStart


def _replace(module: Any, stand_ins: dict[str, Any]) -> None:
    for name in stand_ins.keys() & vars(module).keys():
        stand_in = stand_ins[name]
        if isinstance(stand_in, type) or not callable(stand_in):
            setattr(module, name, stand_in)
        else:
            replace_outside_torch(module, name, stand_in)


def _silence_markers() -> None:
    """They are for NVIDIA's and Apple's tools."""
    for module in (torch.cuda.nvtx, torch.cuda.profiler, torch.mps.profiler):
        for name in vars(module).keys() & {"range_push", "range_pop", "range_start", "range_end", "mark"}:
            setattr(module, name, lambda *args, **kwargs: 0)
        for name in vars(module).keys() & {"start", "stop"}:
            setattr(module, name, lambda *args, **kwargs: None)
    torch.mps.profiler.is_metal_capture_enabled = torch.mps.profiler.is_capturing_metal = lambda: False
    torch.mps.profiler.profile = lambda *args, **kwargs: contextlib.nullcontext()


def install() -> None:
    stand_ins: dict[str, Any] = {
        **{name: getattr(vk, name) for name in vk.__all__},
        "CUDAGraph": vk.Graph,
        # Older than any architecture that a library has special kernels for.
        "get_device_capability": lambda device=None: (0, 0),
        "get_device_properties": _properties,
        "device_count": _device_count,
        "device_memory_used": _memory_used,
        "memory_stats_as_nested_dict": _nested_memory_stats,
        "memory_cached": vk.memory_reserved,
        "max_memory_cached": vk.max_memory_reserved,
        "reset_max_memory_cached": vk.reset_peak_memory_stats,
        "cudart": lambda: _Runtime(),
        "memory_snapshot": lambda *args, **kwargs: vk.memory._snapshot()["segments"],
        **{it: getattr(vk.memory, it) for it in ("_record_memory_history", "_snapshot", "_dump_snapshot")},
        "get_allocator_backend": lambda: "native",
        "amp_definitely_not_available": lambda: not vk.is_available(),
    }
    cuda = torch.cuda
    for module in (cuda, cuda.memory, cuda.random, cuda.streams, cuda.graphs, cuda.amp, cuda.amp.common):
        _replace(module, stand_ins)
    stand_ins |= {
        "current_allocated_memory": vk.memory_allocated,
        "driver_allocated_memory": vk.memory_reserved,
        "recommended_max_memory": lambda: vk.mem_get_info()[1],
        "set_per_process_memory_fraction": _limit_as_mps,
        "is_available": _has_mps,
        "is_built": vk.is_available,
        "get_name": vk.get_device_name,
        "get_core_count": lambda: _properties().multi_processor_count,
        "is_mpp_available": lambda: False,
        # Programs ask so to learn whether an operator or a dtype is there.
        "is_macos_or_newer": lambda major, minor: True,
        "is_macos13_or_newer": lambda minor=0: True,
    }
    for module in (torch.mps, torch.mps.event, torch.backends.mps):
        _replace(module, stand_ins)
    when_imported("torch.mps.streams")(lambda module: _replace(module, stand_ins))
    _silence_markers()
