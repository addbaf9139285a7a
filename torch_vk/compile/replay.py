"""mode="reduce-overhead": a compiled graph is captured at its second call, and replayed from then on."""

import functools
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch._C._dynamo.guards import _reinterpret_tensor  # type: ignore[attr-defined]
from torch.multiprocessing.reductions import StorageWeakRef

from torch_vk import _C, vk

Call = Callable[[list[Any]], Any]
Place = tuple[StorageWeakRef, int]

_MOST_RECORDINGS = 128  # of one graph, for different sizes and parameters
_lock = threading.RLock()
# All recordings share the memory of their arguments, temporaries and results, since each one's results are
# copied out before another runs. A pool only grows, so it is given up when it has the wrong size.
_pool = functools.cache(vk.graph_pool_handle)
_users: weakref.WeakSet["Replayed"] = weakref.WeakSet()


def forget_all() -> None:
    """Each is recorded again at its next use."""
    _pool.cache_clear()
    for user in list(_users):
        user.recordings.clear()


def _borrowed(tensor: torch.Tensor) -> torch.Tensor:
    """The same memory, which later recordings may use too."""
    storage = tensor.untyped_storage()
    alias = torch._C._construct_storage_from_data_pointer(storage.data_ptr(), tensor.device, storage.nbytes())
    return tensor.new_empty(0).set_(alias, tensor.storage_offset(), tensor.shape, tensor.stride())


def _fills_its_storage(tensor: torch.Tensor) -> bool:
    return _without_broadcast(tensor).nbytes == tensor.untyped_storage().nbytes()


def _places(args: list[Any]) -> dict[int, Place]:
    tensors = {n: it for n, it in enumerate(args) if torch.is_tensor(it)}
    return {n: (StorageWeakRef(it.untyped_storage()), it.data_ptr()) for n, it in tensors.items()}


def _without_broadcast(tensor: torch.Tensor) -> torch.Tensor:
    strides = tensor.stride()
    if 0 not in strides:
        return tensor
    return tensor.as_strided(
        [n if step else min(n, 1) for n, step in zip(tensor.shape, strides, strict=True)], strides
    )


def _copy(targets: list[torch.Tensor], sources: list[torch.Tensor]) -> None:
    if targets:
        torch._foreach_copy_(targets, sources)


@dataclass
class _View:
    """How to make a result from an argument, or from a copy of the graph's own memory."""

    base: int  # among the arguments, followed by the copies
    layout: tuple[Any, Any, int] | None  # sizes, strides and offset, unless it is the base itself


class _Recording:
    """Arguments that stay in place are read there. The others are copied in, and results are copied out."""

    def __init__(self, call: Call, args: list[Any], fixed: dict[int, Place], mutated: list[int]) -> None:
        self.fixed = fixed
        inputs = list(args)
        self.moving = [n for n, it in enumerate(args) if torch.is_tensor(it) and n not in fixed]
        self._mutated = [n for n in mutated if n in self.moving]
        self._graph = vk.Graph()
        self._graph.capture_begin(_pool())
        try:
            for n in self.moving:
                inputs[n] = args[n].new_empty_strided(args[n].shape, args[n].stride())
            results = call(list(inputs))
        finally:
            self._graph.capture_end()
        self._staged = {n: _without_broadcast(_borrowed(inputs[n])) for n in self.moving}
        self._memories: list[torch.Tensor] = []
        self._results = [self._view_for(it, inputs) if torch.is_tensor(it) else it for it in results]
        self._memories = list(map(_borrowed, self._memories))

    def _view_for(self, result: torch.Tensor, inputs: list[Any]) -> _View:
        bases = [*inputs, *self._memories]
        if same := [n for n, it in enumerate(bases) if it is result]:
            return _View(same[0], None)
        shared = [
            n for n, it in enumerate(bases) if torch.is_tensor(it) and torch._C._is_alias_of(it, result)
        ]
        if not shared:
            count = result.untyped_storage().nbytes() // result.itemsize
            self._memories.append(result.as_strided([count], [1], 0))
            return self._view_for(result, inputs)
        base = bases[shared[0]]
        if len(shared) > 1 or base.dtype != result.dtype or result.is_conj() or result.is_neg():
            raise NotImplementedError("a result is no plain view of one tensor")
        return _View(
            shared[0], (tuple(result.shape), result.stride(), result.storage_offset() - base.storage_offset())
        )

    def fits(self, args: list[Any]) -> bool:
        """The graph holds the memory at these addresses, so no other tensor can have come to lie there."""
        return all(args[n].data_ptr() == address for n, (_, address) in self.fixed.items())

    def run(self, args: list[Any]) -> list[Any]:
        _copy(list(self._staged.values()), [_without_broadcast(args[n]) for n in self.moving])
        self._graph.replay()
        copies = [torch.empty_like(it) for it in self._memories]
        _copy(
            copies + [args[n] for n in self._mutated],
            self._memories + [self._staged[n] for n in self._mutated],
        )
        bases = args + copies

        def make(view: _View) -> torch.Tensor:
            return _reinterpret_tensor(bases[view.base], *view.layout) if view.layout else bases[view.base]

        return [make(it) if isinstance(it, _View) else it for it in self._results]


class Replayed:
    def __init__(self, call: Call, device: int, mutated: list[int], reads_storages: bool) -> None:
        """A graph that `reads_storages` may reach beyond its arguments' elements."""
        self._call, self._device, self._mutated, self._reads_storages = call, device, mutated, reads_storages
        self._can_be_captured = True
        self._keyed: tuple[list[int], list[int]] | None = None  # the sizes and parameters among the arguments
        self._seen: dict[Any, dict[int, Place]] = {}
        self._most_bytes = 0  # of the arguments of a recording
        self._watched: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()
        self.recordings: dict[Any, _Recording] = {}
        _users.add(self)

    def __call__(self, args: list[Any]) -> Any:
        if self._can_be_captured and not _C.is_capturing():
            with _lock, torch._C._AutoDispatchBelowADInplaceOrView(), torch._C.DisableTorchFunction():
                if (recording := self._recording_for(args)) and self._can_stage(args, recording):
                    results = recording.run(args)
                    args.clear()
                    return results
        return self._call(args)

    def _can_stage(self, args: list[Any], recording: _Recording) -> bool:
        return not self._reads_storages or all(_fills_its_storage(args[n]) for n in recording.moving)

    def _key(self, args: list[Any]) -> Any:
        self._keyed = sizes, parameters = self._keyed or (
            [n for n, it in enumerate(args) if not torch.is_tensor(it)],
            [n for n, it in enumerate(args) if isinstance(it, torch.nn.Parameter)],
        )
        addresses = [args[n].data_ptr() for n in parameters]
        return torch.is_inference_mode_enabled(), *[args[n] for n in sizes], *addresses

    def _recording_for(self, args: list[Any]) -> _Recording | None:
        key = self._key(args)
        if (recording := self.recordings.get(key)) and recording.fits(args):
            return recording
        places = _places(args)
        if key not in self._seen:
            if len(self._seen) < _MOST_RECORDINGS:
                self._seen[key] = places
                self._watch([it for it in args if isinstance(it, torch.nn.Parameter)])
            return None
        fixed = self._seen[key] = {n: it for n, it in self._seen[key].items() if places[n] == it}
        self._watch([args[n] for n in fixed])
        size = sum(args[n].nbytes for n in places)
        if size > self._most_bytes > 0:  # it would not fit the smaller ones' memory, though they fit its
            forget_all()
        self._most_bytes = max(size, self._most_bytes)
        try:
            with vk.device(self._device):
                recording = self.recordings[key] = _Recording(self._call, args, fixed, self._mutated)
        except RuntimeError:  # such as a read. Nothing has run, so the call can still be made directly.
            self._can_be_captured = False
            return None
        return recording

    def _watch(self, tensors: list[torch.Tensor]) -> None:
        """A recording holds the memory that it reads in place, so it goes when that memory's owner does."""
        for tensor in tensors:
            if (storage := tensor.untyped_storage()) not in self._watched:
                self._watched.add(storage)
                is_weight = isinstance(tensor, torch.nn.Parameter)
                weakref.finalize(storage, self._forget, StorageWeakRef(storage), is_weight).atexit = False

    def _forget(self, dead: StorageWeakRef, is_weight: bool) -> None:
        for key, places in list(self._seen.items()):
            if any(storage == dead for storage, _ in places.values()):
                if self.recordings.pop(key, None) and is_weight:
                    forget_all()  # the pool may have grown for that model
                if is_weight:
                    self._seen.pop(key, None)
