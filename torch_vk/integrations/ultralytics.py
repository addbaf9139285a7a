"""ultralytics takes an unknown name for a list of CUDA's devices, but lets a `torch.device` pass."""

from typing import Any

import torch

from torch_vk import vk
from torch_vk._patches.imports import when_imported
from torch_vk._patches.names import means_vk
from torch_vk._patches.patching import Function, wrap


@when_imported("ultralytics.utils.torch_utils")
def accept_the_name(module: Any) -> None:
    @wrap(module, "select_device", everywhere=True)
    def select(original: Function, device: Any = "", *args: Any, **kwargs: Any) -> Any:
        name = device.strip().lower() if isinstance(device, str) else device
        return original(
            torch.device("vk", vk.devices.index_of(name)) if means_vk(name) else device, *args, **kwargs
        )
