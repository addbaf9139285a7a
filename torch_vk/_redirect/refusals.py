"""The names of `torch.cuda` and `torch.mps` that have no meaning on "vk", and say so when called."""

import functools
from collections.abc import Iterable
from typing import Any, NoReturn

import torch

from torch_vk import vk
from torch_vk._patches.imports import when_imported
from torch_vk._patches.patching import stand_in_for
from torch_vk._redirect.calls import replace_outside_torch

_GRAPHS = "it looks into CUDA's own graphs; see Graph.debug_dump()"
_VENDOR = "it needs the GPU maker's own libraries"

_NAMES = {
    _GRAPHS: "export_dot export_graph_data",
    _VENDOR: "check_error current_blas_handle current_solver_handle ExternalStream GreenContext "
    "get_stream_from_external execute_on_streams compile_shader load_metallib metal_capture",
    "Vulkan does not report it": "utilization memory_usage temperature power_draw clock_rate "
    "list_gpu_processes",
    "the allocator has no pools or plug-ins; see memory_stats()": "MemPool HostMemPool "
    "use_mem_pool CUDAPluggableAllocator LocalizedAllocator change_current_allocator "
    "caching_allocator_alloc caching_allocator_delete caching_allocator_enable caching_allocator_disabled",
    "pinned memory is not counted": "host_memory_stats host_memory_stats_as_nested_dict "
    "reset_accumulated_host_memory_stats reset_peak_host_memory_stats",
}
_MODULES = {
    "comm": "use tensor.to() or torch.distributed",
    "nccl": "use torch.distributed",
    "sparse": "use torch.sparse_coo_tensor",
    "graphs": _GRAPHS,
    "graph_annotations": _GRAPHS,
    **dict.fromkeys(("gds", "green_contexts", "tunable"), _VENDOR),
}


def _refuse(name: str, reason: str, /, *args: Any, **kwargs: Any) -> NoReturn:
    raise NotImplementedError(f"{name} is not available under torch-vk: {reason}")


def _refuse_names(module: Any, names: Iterable[str], reason: str) -> None:
    # These two mean something else there.
    redirected = {*vk.__all__, "CUDAGraph"} - {"is_available", "compile_shader"}
    for name in vars(module).keys() & set(names) - redirected:
        original = getattr(module, name)
        refuse = functools.partial(_refuse, f"{module.__name__}.{name}", reason)
        if isinstance(original, type):
            factories = {it: staticmethod(refuse) for it in vars(original) if not it.startswith("_")}
            setattr(module, name, stand_in_for(original, refuse, **factories))
        elif name.startswith("is_") or name.endswith("_is_enabled"):
            replace_outside_torch(module, name, lambda *args, **kwargs: False)
        else:
            replace_outside_torch(module, name, refuse)


def _refuse_module(reason: str, module: Any) -> None:
    own = [name for name, it in vars(module).items() if getattr(it, "__module__", None) == module.__name__]
    public = [name for name in (*getattr(module, "__all__", ()), *own) if not name.startswith("_")]
    _refuse_names(module, public, reason)


def install() -> None:
    for module in (torch.cuda, torch.cuda.memory, torch.cuda.streams, torch.mps, torch.mps.profiler):
        for reason, names in _NAMES.items():
            _refuse_names(module, names.split(), reason)
    for name, reason in _MODULES.items():
        when_imported(f"torch.cuda.{name}")(functools.partial(_refuse_module, reason))
