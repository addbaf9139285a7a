"""Tells the parts of PyTorch that have no hook for a new device about "vk". No other device changes."""

import functools
from typing import Any

import torch
import torch.distributed as dist
from torch.utils._pytree import tree_leaves
from torch.utils.dlpack import DLDeviceType


def _allow_dlpack() -> None:
    original = torch.Tensor.__dlpack_device__

    @functools.wraps(original)
    def dlpack_device(self: torch.Tensor) -> tuple[DLDeviceType, int]:
        if self.device.type == "vk":
            return DLDeviceType.kDLExtDev, self.device.index
        return original(self)

    torch.Tensor.__dlpack_device__ = dlpack_device


def _touches_vk(graph: Any, inputs: Any) -> bool:
    values = tree_leaves([inputs, [node.meta.get("example_value") for node in graph.graph.nodes]])
    return any(isinstance(value, torch.Tensor) and value.device.type == "vk" for value in values)


def _compile_without_inductor() -> None:
    """Inductor has no code generator for "vk", so those graphs run operator by operator."""
    original = torch._TorchCompileInductorWrapper.__call__

    @functools.wraps(original)
    def compile_graph(self: Any, graph: Any, inputs: Any, **options: Any) -> Any:
        return graph.forward if _touches_vk(graph, inputs) else original(self, graph, inputs, **options)

    torch._TorchCompileInductorWrapper.__call__ = compile_graph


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
    _allow_dlpack()
    _compile_without_inductor()
    if dist.is_available():
        _communicate_over_gloo()
