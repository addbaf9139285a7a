"""mode="reduce-overhead": a compiled graph is captured at its second call, and replayed from then on."""

import functools
import threading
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
# All share a pool, as each one's results are copied out before another runs.
_pool = functools.cache(vk.graph_pool_handle)
_lock = threading.RLock()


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
        self._moving = [n for n, it in enumerate(args) if torch.is_tensor(it) and n not in fixed]
        self._mutated = [n for n in mutated if n in self._moving]
        for n in self._moving:
            inputs[n] = args[n].new_empty_strided(args[n].shape, args[n].stride())
        self._staged = {n: _without_broadcast(inputs[n]) for n in self._moving}
        self._graph = vk.Graph()
        self._graph.capture_begin(_pool())
        try:
            results = call(list(inputs))
        finally:
            self._graph.capture_end()
        self._memories: list[torch.Tensor] = []
        self._results = [self._view_for(it, inputs) if torch.is_tensor(it) else it for it in results]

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
        _copy(list(self._staged.values()), [_without_broadcast(args[n]) for n in self._moving])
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
    def __init__(self, call: Call, device: int, mutated: list[int]) -> None:
        self._call, self._device, self._mutated = call, device, mutated
        self._can_be_captured = True
        self._keyed: tuple[list[int], list[int]] | None = None  # the sizes and parameters among the arguments
        self._seen: dict[Any, dict[int, Place]] = {}
        self._recordings: dict[Any, _Recording] = {}

    def __call__(self, args: list[Any]) -> Any:
        if self._can_be_captured and not _C.is_capturing():
            with _lock, torch._C._AutoDispatchBelowADInplaceOrView(), torch._C.DisableTorchFunction():
                if recording := self._recording_for(args):
                    results = recording.run(args)
                    args.clear()
                    return results
        return self._call(args)

    def _key(self, args: list[Any]) -> Any:
        self._keyed = sizes, parameters = self._keyed or (
            [n for n, it in enumerate(args) if not torch.is_tensor(it)],
            [n for n, it in enumerate(args) if isinstance(it, torch.nn.Parameter)],
        )
        addresses = [args[n].data_ptr() for n in parameters]
        return torch.is_inference_mode_enabled(), *[args[n] for n in sizes], *addresses

    def _recording_for(self, args: list[Any]) -> _Recording | None:
        key = self._key(args)
        if key in self._recordings and self._recordings[key].fits(args):
            return self._recordings[key]
        places = _places(args)
        if key not in self._seen:
            self._forget_dead_parameters()
            if len(self._seen) < _MOST_RECORDINGS:
                self._seen[key] = places
            return None
        fixed = self._seen[key] = {n: it for n, it in self._seen[key].items() if places[n] == it}
        try:
            with vk.device(self._device):
                self._recordings[key] = _Recording(self._call, args, fixed, self._mutated)
        except RuntimeError:  # such as a read. Nothing has run, so the call can still be made directly.
            self._can_be_captured = False
            return None
        return self._recordings[key]

    def _forget_dead_parameters(self) -> None:
        parameters = self._keyed[1] if self._keyed else []
        for key, places in list(self._seen.items()):
            if any(places[n][0].expired() for n in parameters if n in places):
                del self._seen[key]
                self._recordings.pop(key, None)
