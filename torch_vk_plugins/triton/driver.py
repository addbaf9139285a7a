"""Finds the device for Triton, and launches its kernels."""

import importlib
import sys
from types import SimpleNamespace
from typing import Any

from triton.backends.compiler import GPUTarget
from triton.backends.driver import DriverBase

_MOST_THREADS = 1 << 20  # num_warps has no effect


class Driver(DriverBase):
    def __init__(self) -> None:
        self._torch = importlib.import_module("torch")
        launcher = importlib.import_module("torch_vk.kernels.triton.launcher")
        self.launcher_cls = launcher.Launcher
        self.utils = SimpleNamespace(
            load_binary=lambda name, text, shared, device: (name, launcher.Kernel(text), 0, 0, _MOST_THREADS),
            unload_module=lambda module: None,
            get_device_properties=lambda device: {
                "max_shared_mem": 0,
                "multiprocessor_count": 1,
                "warpSize": 32,
            },
        )

    @classmethod
    def is_active(cls) -> bool:
        """Triton refuses two active drivers. Beside another, this one serves only calls with "vk" tensors."""
        if "torch_vk" not in sys.modules:
            return False
        others = (
            it.driver for it in sys.modules["triton.backends"].backends.values() if it.driver is not cls
        )
        return sys.modules["torch"].vk.is_available() and not any(it.is_active() for it in others)

    def map_python_to_cpp_type(self, name: str) -> str:
        return name

    def get_current_target(self) -> GPUTarget:
        return GPUTarget("vk", "vk", 32)

    def get_current_device(self) -> str:
        """Triton keeps compiled kernels by it. One serves all of our devices, and none of CUDA's."""
        return "vk"

    def get_current_stream(self, device: Any = None) -> int:
        return 0

    def get_active_torch_device(self) -> Any:
        return self._torch.device("vk", self._torch.vk.current_device())

    def get_device_interface(self) -> Any:
        return self._torch.vk

    def get_benchmarker(self) -> Any:
        return importlib.import_module("triton.testing").do_bench

    def get_empty_cache_for_benchmark(self) -> Any:
        is_software = self._torch.vk.get_device_capability()["type"] == "cpu"
        return self._torch.empty(1 << (10 if is_software else 25), dtype=self._torch.int32, device="vk")

    def clear_cache(self, cache: Any) -> None:
        cache.zero_()
