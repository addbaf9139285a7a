"""The storage classes, and loading what was saved."""

from typing import Any

import torch

from torch_vk._patches.names import translate
from torch_vk._patches.patching import wrap
from torch_vk._redirect.calls import outside_torch, translate_arguments, translating


def _restore(storage: torch.UntypedStorage, location: str) -> torch.UntypedStorage | None:
    target = translate(location)
    return None if target == location else torch.serialization.default_restore_location(storage, target)


def _cuda(storage: torch.UntypedStorage, device: Any = None, non_blocking: bool = False) -> Any:
    return storage.to(device=torch.device("vk", torch.vk.devices.index_of(device)), non_blocking=non_blocking)


def install() -> None:
    torch.UntypedStorage.__new__ = staticmethod(translating(torch.UntypedStorage.__new__))
    torch.UntypedStorage.cuda = _cuda
    translate_arguments(torch.UntypedStorage, "to")
    translate_arguments(torch.TypedStorage, "__init__")
    for kind in (torch.UntypedStorage, torch.TypedStorage):
        kind.is_cuda = property(outside_torch(kind.is_cuda.fget, lambda storage: storage.device.type == "vk"))
    # This is how `torch.cuda.FloatStorage` and its like find their device.
    wrap(torch.storage, "_get_device_from_module")(lambda original, module: translate(original(module)))
    torch.serialization.register_package(0, lambda storage: None, _restore)
    translate_arguments(torch.jit._serialization, "validate_map_location")
