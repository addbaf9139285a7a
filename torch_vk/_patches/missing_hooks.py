"""Tells the parts of PyTorch that have no hook for a new device about "vk". No other device changes."""

import functools
from typing import Any

import torch
import torch.distributed as dist
from torch.utils._pytree import tree_map_only
from torch.utils.dlpack import DLDeviceType

from torch_vk._patches.patching import Function, override, wrap
from torch_vk.vk.graphs import watch_optimizers


def _on_vk(value: Any, *_: Any) -> bool:
    return isinstance(value, torch.Tensor | torch.UntypedStorage) and value.device.type == "vk"


def _dlpack_device(tensor: torch.Tensor) -> tuple[DLDeviceType, int]:
    return DLDeviceType.kDLExtDev, tensor.device.index


def _swap_bytes(storage: torch.UntypedStorage, width: int) -> None:
    """PyTorch's own would follow the device's address on the host."""
    rows = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage).unflatten(0, (-1, width))
    rows.copy_(rows.flip(1))


def _begin_capture(original: Function, graph: Any) -> None:
    watch_optimizers()
    original(graph)


def _vk_device_of(wrapper: torch.nn.DataParallel) -> torch.device | None:
    if wrapper.device_ids:
        return wrapper.src_device_obj if wrapper.src_device_obj.type == "vk" else None
    first: Any = next(wrapper.parameters(), None)  # it may have moved since it was wrapped
    return first.device if _on_vk(first) else None


def _replicates_on_vk(wrapper: torch.nn.DataParallel, /, *inputs: Any, **named: Any) -> bool:
    return _vk_device_of(wrapper) is not None


def _run_on_first_device(wrapper: torch.nn.DataParallel, /, *inputs: Any, **named: Any) -> Any:
    """DataParallel's own scatter and gather exist only for CUDA."""
    device = _vk_device_of(wrapper)
    inputs, named = tree_map_only(torch.Tensor, lambda it: it.to(device), (inputs, named))
    return wrapper.module(*inputs, **named)


def _communicate_over_gloo() -> None:
    dist.Backend.default_device_backend_map["vk"] = "gloo"
    dist.Backend.backend_capability["gloo"].append("vk")
    original = dist.BackendConfig.__init__

    @functools.wraps(original)
    def configure(self: dist.BackendConfig, backend: str) -> None:
        original(self, backend)
        if "vk" in self.device_backend_map:  # its tensors travel through the CPU's backend
            self.device_backend_map.setdefault("cpu", self.device_backend_map["vk"])

    dist.BackendConfig.__init__ = configure


def install() -> None:
    override(torch.Tensor, "__dlpack_device__", _on_vk, _dlpack_device)
    override(torch.UntypedStorage, "_byteswap", _on_vk, _swap_bytes)
    override(torch.nn.DataParallel, "forward", _replicates_on_vk, _run_on_first_device)
    if hasattr(torch.accelerator, "Graph"):
        wrap(torch.accelerator.Graph, "capture_begin")(_begin_capture)
    if dist.is_available():
        _communicate_over_gloo()
