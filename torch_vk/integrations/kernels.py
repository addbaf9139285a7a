"""`kernels` checks a device's name against a list, but not a `torch.device`. Layers keep their own code."""

from typing import Any

import torch

from torch_vk._patches.imports import when_imported
from torch_vk._patches.names import means_vk, translate
from torch_vk._patches.patching import Function, wrap


@when_imported("kernels")
def accept_the_name(kernels: Any) -> None:
    @wrap(kernels, "kernelize", everywhere=True)
    def kernelize(original: Function, *args: Any, **kwargs: Any) -> Any:
        if means_vk(kwargs.get("device")):
            kwargs["device"] = torch.device(translate(kwargs["device"]))
        return original(*args, **kwargs)
