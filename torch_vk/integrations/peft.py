"""peft reads adapters onto the current accelerator, even for a program that uses only the CPU."""

from typing import Any

from torch_vk._patches.cpu_programs import wants_vk
from torch_vk._patches.imports import when_imported
from torch_vk._patches.patching import Function, wrap


@when_imported("peft.utils.other")
def leave_adapters_on_the_cpu(other: Any) -> None:
    @wrap(other, "infer_device", everywhere=True)
    def infer_device(original: Function, *args: Any, **kwargs: Any) -> Any:
        device = original(*args, **kwargs)
        return "cpu" if device == "vk" and not wants_vk() else device
