"""Passes device tensors between processes: shared, or where the driver cannot, as copies that nobody may
write to."""

import multiprocessing.reduction
import os
import threading
import time
import uuid
import weakref
from multiprocessing import resource_sharer, util
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch.multiprocessing.reductions import reduce_storage, reduce_tensor

from torch_vk import _C
from torch_vk._patches.patching import override

_SECONDS_FOR_RECEIVERS = 5
_AFTER_QUEUES_BEFORE_SOCKETS = 5  # multiprocessing closes those at priority 10, and these at 0

# Memory that arrives again is the same storage. PyTorch keeps a storage's Python object while it lives.
_shared: weakref.WeakValueDictionary[uuid.UUID, torch.UntypedStorage] = weakref.WeakValueDictionary()


def _rebuild_copy(data: bytes, device: torch.device, writable: bool) -> torch.UntypedStorage:
    host = torch.UntypedStorage.from_buffer(data, dtype=torch.uint8) if data else torch.UntypedStorage()
    storage = host.to(device=device)
    if not writable:
        _C.forbid_writes(storage)
    return storage


def _rebuild_shared(name: uuid.UUID, index: int, size: int, ticket: Any, *kind: Any) -> torch.UntypedStorage:
    try:
        file = ticket.detach()
    except (OSError, EOFError) as error:
        raise RuntimeError("vk: the process that sent a tensor must live until it is received") from error
    if (storage := _shared.get(name)) is not None:
        os.close(file)
        return storage
    storage = _shared[name] = _C.import_storage(index, size, file, *kind)
    storage._vk_name = name
    return storage


def _refuse_from_a_fork() -> None:
    raise RuntimeError('vk: a forked process cannot send a tensor. Use the "spawn" start method.')


def _wait_for_receivers() -> None:
    """A receiver fetches its descriptor from the sender, which may be a worker that is about to end."""
    is_loader = torch.utils.data.get_worker_info() is not None
    if multiprocessing.parent_process() is None or is_loader or not _C.started_devices():
        return
    end = time.monotonic() + _SECONDS_FOR_RECEIVERS
    for thread in threading.enumerate():
        if thread.name == "QueueFeederThread":  # which may not have pickled the last tensor yet
            thread.join(end - time.monotonic())
    while resource_sharer._resource_sharer._cache and time.monotonic() < end:  # type: ignore[attr-defined]
        time.sleep(0.01)
    resource_sharer.stop()


def _linger_at_exit(_: Any = None) -> None:
    util.Finalize(None, _wait_for_receivers, exitpriority=_AFTER_QUEUES_BEFORE_SOCKETS)


def _reduce_shared(storage: torch.UntypedStorage) -> Any:
    name = vars(storage).setdefault("_vk_name", uuid.uuid4())
    _shared[name] = storage
    file, *kind = _C.export_storage(storage)
    ticket = multiprocessing.reduction.DupFd(file)
    if starting := multiprocessing.context.get_spawning_popen():  # which inherits this very descriptor
        weakref.finalize(starting, os.close, file)
    else:
        os.close(file)
    return _rebuild_shared, (name, storage.device.index, storage.nbytes(), ticket, *kind)


def _reduce_storage(storage: torch.UntypedStorage) -> Any:
    if storage.device.type != "vk":
        return reduce_storage(storage)
    if _C.in_forked_child():  # a queue would only log an error of ours, and leave the receiver waiting
        return _refuse_from_a_fork, ()
    handed_over = torch.utils.data.get_worker_info() is not None and not _C.is_shared(storage)
    if not handed_over:
        if _C.share(storage):
            return _reduce_shared(storage)
        _C.forbid_writes(storage)
    data = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage).cpu().numpy().tobytes()
    return _rebuild_copy, (data, storage.device, handed_over)


def _rebuild_lazy(conj: bool, neg: bool, rebuild: Any, arguments: Any) -> torch.Tensor:
    tensor = rebuild(*arguments)
    torch._C._set_conj(tensor, conj)
    torch._C._set_neg(tensor, neg)
    return tensor


def _reduce_tensor(tensor: torch.Tensor) -> Any:
    if tensor.is_vk and (tensor.is_conj() or tensor.is_neg()):  # PyTorch would drop these lazy bits
        return _rebuild_lazy, (tensor.is_conj(), tensor.is_neg(), *reduce_tensor(tensor))
    return reduce_tensor(tensor)


def _on_vk(storage: torch.UntypedStorage) -> bool:
    return storage.device.type == "vk"


def _share(storage: torch.UntypedStorage) -> torch.UntypedStorage:
    _C.share(storage)
    return storage


def install() -> None:
    _linger_at_exit()
    util.register_after_fork(_C, _linger_at_exit)  # where finalizers are cleared
    ForkingPickler.register(torch.UntypedStorage, _reduce_storage)
    ForkingPickler.register(torch.Tensor, _reduce_tensor)
    ForkingPickler.register(torch.nn.Parameter, _reduce_tensor)
    override(torch.UntypedStorage, "share_memory_", _on_vk, _share)
    override(torch.UntypedStorage, "is_shared", _on_vk, _C.is_shared)
