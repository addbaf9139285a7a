"""The device that vk is timed beside."""

import platform
from dataclasses import dataclass
from typing import Any

import torch


@dataclass(frozen=True)
class Peer:
    label: str
    device: str
    name: str

    def shares_hardware_with(self, vk: dict[str, Any]) -> bool:
        if self.device == "cpu" or vk["type"] == "cpu":
            return self.device == vk["type"]
        # Mesa appends the chip's name to the product's.
        return self.device == "mps" or vk["name"].casefold().startswith(self.name.casefold())


def fastest_peer() -> Peer:
    if torch.cuda.is_available():
        return Peer("rocm" if torch.version.hip else "cuda", "cuda", torch.cuda.get_device_name())
    if torch.xpu.is_available():
        return Peer("xpu", "xpu", torch.xpu.get_device_name())
    if torch.mps.is_available():
        return Peer("mps", "mps", platform.machine())
    return Peer("cpu", "cpu", f"{platform.machine()}, {torch.get_num_threads()} threads")
