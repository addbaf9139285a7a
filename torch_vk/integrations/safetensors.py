"""safetensors rejects the name "vk", but takes a number for a device of the current accelerator."""

from typing import Any

from torch_vk._patches.imports import when_imported
from torch_vk._patches.names import means_vk
from torch_vk._patches.patching import replace_everywhere, stand_in_for
from torch_vk.vk.devices import index_of


def _numbered(device: Any) -> Any:
    return index_of(device) if means_vk(device) else device


@when_imported("safetensors")
def accept_the_name(safetensors: Any) -> None:
    original = safetensors.safe_open

    def safe_open(*args: Any, **kwargs: Any) -> Any:
        if "device" in kwargs:
            kwargs["device"] = _numbered(kwargs["device"])
        return original(*args[:2], *map(_numbered, args[2:]), **kwargs)

    replace_everywhere(original, stand_in_for(original, safe_open))
