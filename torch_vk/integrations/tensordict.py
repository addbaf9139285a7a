"""tensordict's CudaGraphModule, which runs under redirection, insists on the name "cuda"."""

from typing import Any

import torch

from torch_vk._patches.imports import when_imported
from torch_vk._patches.names import means_vk
from torch_vk._patches.patching import override


def _on_vk(value: Any) -> bool:
    return means_vk(getattr(value, "device", None))


@when_imported("tensordict.nn.cudagraphs")
def capture_on_vk(module: Any) -> None:
    owner = module.CudaGraphModule
    # `_clone` makes the same checks but the device's.
    override(owner, "_check_device_and_clone", _on_vk, owner._clone)
    override(owner, "_check_device_and_grad", lambda it: _on_vk(it) and not it.requires_grad, torch.is_tensor)
