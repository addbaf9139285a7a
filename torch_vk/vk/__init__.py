"""`torch.vk`: the names and meanings of `torch.cuda`, for Vulkan devices."""

from collections.abc import Callable

import torch

from torch_vk import _C
from torch_vk.vk.devices import (
    can_device_access_peer,
    current_device,
    device,
    device_count,
    device_of,
    get_device_capability,
    get_device_name,
    get_device_properties,
    init,
    is_available,
    is_bf16_supported,
    is_initialized,
    is_tf32_supported,
    set_device,
    synchronize,
)
from torch_vk.vk.graphs import (
    Graph,
    graph,
    graph_pool_handle,
    is_current_stream_capturing,
    make_graphed_callables,
)
from torch_vk.vk.memory import (
    empty_cache,
    get_per_process_memory_fraction,
    ipc_collect,
    max_memory_allocated,
    max_memory_reserved,
    mem_get_info,
    memory_allocated,
    memory_reserved,
    memory_stats,
    memory_summary,
    reset_accumulated_memory_stats,
    reset_max_memory_allocated,
    reset_peak_memory_stats,
    set_per_process_memory_fraction,
)
from torch_vk.vk.random import (
    default_generators,
    get_rng_state,
    get_rng_state_all,
    initial_seed,
    manual_seed,
    manual_seed_all,
    seed,
    seed_all,
    set_rng_state,
    set_rng_state_all,
)
from torch_vk.vk.stats import get_sync_debug_mode, set_sync_debug_mode, stats
from torch_vk.vk.streams import (
    Event,
    Stream,
    StreamContext,
    current_stream,
    default_stream,
    set_stream,
    stream,
)

__all__ = [
    "Event",
    "Graph",
    "Stream",
    "StreamContext",
    "can_device_access_peer",
    "compile_shader",
    "cpu_fallbacks",
    "current_device",
    "current_stream",
    "default_generators",
    "default_stream",
    "device",
    "device_count",
    "device_of",
    "empty_cache",
    "get_amp_supported_dtype",
    "get_device_capability",
    "get_device_name",
    "get_device_properties",
    "get_per_process_memory_fraction",
    "get_rng_state",
    "get_rng_state_all",
    "get_sync_debug_mode",
    "graph",
    "graph_pool_handle",
    "init",
    "initial_seed",
    "ipc_collect",
    "is_available",
    "is_bf16_supported",
    "is_current_stream_capturing",
    "is_initialized",
    "is_tf32_supported",
    "launch_count",
    "make_graphed_callables",
    "manual_seed",
    "manual_seed_all",
    "max_memory_allocated",
    "max_memory_reserved",
    "mem_get_info",
    "memory_allocated",
    "memory_reserved",
    "memory_stats",
    "memory_summary",
    "reset_accumulated_memory_stats",
    "reset_max_memory_allocated",
    "reset_peak_memory_stats",
    "seed",
    "seed_all",
    "set_device",
    "set_per_process_memory_fraction",
    "set_rng_state",
    "set_rng_state_all",
    "set_stream",
    "set_sync_debug_mode",
    "stats",
    "stream",
    "synchronize",
]  # fmt: skip

# PyTorch looks these up by name.
_is_in_bad_fork = _C.in_forked_child
_initialized = True  # or checkpointing would not replay the generators, which exist from the start


def _lazy_init() -> None:
    """PyTorch also calls this for programs that use only the CPU, so a device starts on its first use."""


def compile_shader(source: str) -> Callable[..., None]:
    """Compiles a Vulkan compute shader in GLSL. Call the result with its push constants in order, a tensor
    for each buffer reference, and `threads=`."""
    from torch_vk.kernels.glsl import Shader  # whose call needs torch.compiler

    return Shader(source)


def cpu_fallbacks() -> dict[str, int]:
    """For each operator, how often the host has computed it in the device's place."""
    return _C.cpu_fallbacks()


def launch_count() -> int:
    """Kernels launched so far, on all devices."""
    return _C.launch_count()


def get_amp_supported_dtype() -> list[torch.dtype]:
    """The dtypes that `torch.autocast` may cast to."""
    return [torch.float16, torch.bfloat16, torch.float32, torch.float64]
