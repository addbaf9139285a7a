"""The caching allocator's statistics and controls."""

from typing import Any

import torch

from torch_vk import _C
from torch_vk.vk.devices import DeviceLike, get_device_capability, index_of
from torch_vk.vk.snapshots import _dump_snapshot, _record_memory_history, _snapshot  # noqa: F401


def empty_cache() -> None:
    """Gives memory that no tensor uses back to the driver."""
    torch.accelerator.empty_cache()


def memory_stats(device: DeviceLike = None) -> dict[str, Any]:
    """The allocator's counters, under CUDA's keys, such as "allocated_bytes.all.peak"."""
    _C.memory_budget(index_of(device))  # starts the device, before which PyTorch has no statistics
    return torch.accelerator.memory_stats(index_of(device))


def memory_allocated(device: DeviceLike = None) -> int:
    """The bytes that tensors hold now."""
    return torch.accelerator.memory_allocated(index_of(device))


def max_memory_allocated(device: DeviceLike = None) -> int:
    """The most bytes that tensors have held since `reset_peak_memory_stats`."""
    return torch.accelerator.max_memory_allocated(index_of(device))


def memory_reserved(device: DeviceLike = None) -> int:
    """The bytes that the allocator has from the driver, whether or not tensors hold them."""
    return torch.accelerator.memory_reserved(index_of(device))


def max_memory_reserved(device: DeviceLike = None) -> int:
    """The most bytes that were reserved since `reset_peak_memory_stats`."""
    return torch.accelerator.max_memory_reserved(index_of(device))


def reset_peak_memory_stats(device: DeviceLike = None) -> None:
    """Sets each peak to the current value."""
    torch.accelerator.reset_peak_memory_stats(index_of(device))


def reset_accumulated_memory_stats(device: DeviceLike = None) -> None:
    """Sets the totals of all that was allocated and freed to zero."""
    torch.accelerator.reset_accumulated_memory_stats(index_of(device))


def mem_get_info(device: DeviceLike = None) -> tuple[int, int]:
    """Free and total bytes."""
    return torch.accelerator.get_memory_info(index_of(device))


def set_per_process_memory_fraction(fraction: float, device: DeviceLike = None) -> None:
    """Reserving more than this share of the device's memory raises `torch.OutOfMemoryError`."""
    if not 0 <= fraction <= 1:
        raise ValueError(f"set_per_process_memory_fraction: {fraction} is not between 0 and 1")
    _C.set_memory_budget(index_of(device), int(fraction * get_device_capability(device)["total_memory"]))


def get_per_process_memory_fraction(device: DeviceLike = None) -> float:
    """The share of the device's memory that this process may reserve."""
    return _C.memory_budget(index_of(device)) / get_device_capability(device)["total_memory"]


def memory_summary(device: DeviceLike = None, abbreviated: bool = False) -> str:
    """The main entries of `memory_stats` as a table. There is only the short form."""
    stats = memory_stats(device)
    columns = ("current", "peak", "allocated", "freed")
    rows: list[tuple[str, ...]] = [(f"vk:{index_of(device)}", *columns)]
    for name in ("allocated_bytes", "reserved_bytes", "allocation", "segment"):
        rows.append((name, *(f"{stats[f'{name}.all.{column}']:,}" for column in columns)))
    return "\n".join(f"{name:<16}" + "".join(f"{cell:>20}" for cell in cells) for name, *cells in rows)


def reset_max_memory_allocated(device: DeviceLike = None) -> None:
    """As on CUDA, this resets all the peaks."""
    reset_peak_memory_stats(device)


def ipc_collect() -> None:
    """There is nothing to collect: the driver frees shared memory when its last process lets go."""
