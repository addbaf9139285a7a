"""Passes device tensors between processes by value, and watches those that a program may take for shared."""

from multiprocessing.context import get_spawning_popen
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch.multiprocessing.reductions import reduce_storage, reduce_tensor

from torch_vk import _C
from torch_vk._patches.patching import Function, wrap

# Marks on a storage. PyTorch keeps a storage's Python object, and so its attributes, while the storage lives.
_PROMISED = "_vk_promised_shared"
_HOLDS_WEIGHTS = "_vk_holds_weights"


def _watch(storage: torch.UntypedStorage, promised: bool) -> None:
    setattr(storage, _PROMISED, promised)
    _C.watch_process_copy(storage, promised)


def _rebuild_storage(data: bytes, index: int, watched: bool, promised: bool) -> torch.UntypedStorage:
    host = torch.UntypedStorage.from_buffer(data, dtype=torch.uint8) if data else torch.UntypedStorage()
    storage = host.to(device=torch.device("vk", index))
    if watched:
        _watch(storage, promised)
    return storage


def _reduce_storage(storage: torch.UntypedStorage) -> Any:
    if storage.device.type != "vk":
        return reduce_storage(storage)
    promised = getattr(storage, _PROMISED, False)
    # Data in a queue is usually handed over. Weights, and the arguments of a new process, stay in use.
    watched = promised or hasattr(storage, _HOLDS_WEIGHTS) or get_spawning_popen() is not None
    if watched:
        _watch(storage, promised)
    data = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage).cpu().numpy().tobytes()
    return _rebuild_storage, (data, storage.device.index, watched, promised)


def _reduce_tensor(tensor: torch.Tensor) -> Any:
    if tensor.is_vk and tensor.layout == torch.strided:
        if tensor.is_conj() or tensor.is_neg():  # PyTorch would drop these lazy bits
            tensor = tensor.detach().resolve_conj().resolve_neg().requires_grad_(tensor.requires_grad)
        if tensor.requires_grad or isinstance(tensor, torch.nn.Parameter):
            setattr(tensor.untyped_storage(), _HOLDS_WEIGHTS, True)
    return reduce_tensor(tensor)


def install() -> None:
    ForkingPickler.register(torch.UntypedStorage, _reduce_storage)
    ForkingPickler.register(torch.Tensor, _reduce_tensor)
    ForkingPickler.register(torch.nn.Parameter, _reduce_tensor)

    @wrap(torch.UntypedStorage, "share_memory_")
    def share_memory(original: Function, storage: torch.UntypedStorage) -> torch.UntypedStorage:
        if storage.device.type != "vk":
            return original(storage)
        setattr(storage, _PROMISED, True)
        return storage
