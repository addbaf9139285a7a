"""Graphs: work that is captured once, and then queued again without Python or the dispatcher."""

import functools
import types
from pathlib import Path
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from torch_vk import _C
from torch_vk.vk import devices, streams

Pool = tuple[int, int]

_PYTORCH_MAKE_GRAPHED_CALLABLES = torch.cuda.make_graphed_callables


def _refuse_steps_on_the_host(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    """A replay would not count them."""
    if torch.compiler.is_compiling() or not _C.is_capturing():
        return
    steps = [state["step"] for state in optimizer.state.values() if "step" in state]
    if not all(torch.is_tensor(it) and it.is_vk for it in steps) or not all(
        group.get("capturable", True) for group in optimizer.param_groups
    ):
        _C.refuse_in_capture(f"steps {type(optimizer).__name__} without capturable=True")


@functools.cache
def watch_optimizers() -> None:
    register_optimizer_step_pre_hook(_refuse_steps_on_the_host)
    register_optimizer_step_post_hook(_refuse_steps_on_the_host)  # a first step has no state before it


def graph_pool_handle() -> Pool:
    """Graphs that are captured with the same handle share the memory of their temporaries."""
    return 0, _C.new_pool()


def is_current_stream_capturing() -> bool:
    """Whether work is being captured in a graph, in place of running."""
    return _C.is_capturing()


class Graph:
    """As `torch.cuda.CUDAGraph`. Options that only concern CUDA are accepted, and change nothing."""

    def __init__(self, keep_graph: bool = False, num_rng_states: int = 8) -> None:
        self._graph = _C.Graph()

    def capture_begin(self, pool: Pool | None = None, capture_error_mode: str = "global", **_: Any) -> None:
        """From now on, work is recorded and does not run. `pool` is another graph's, to share its memory."""
        watch_optimizers()
        self._graph.begin_capture(None if pool is None else pool[1])

    def capture_end(self) -> None:
        """Ends the capture."""
        self._graph.end_capture()

    def replay(self) -> None:
        """Queues the captured work again, on the same tensors."""
        self._graph.replay()

    def reset(self) -> None:
        """Drops the captured work, and the memory that it holds."""
        self._graph.reset()

    def pool(self) -> Pool:
        """A handle with which another graph shares this one's memory."""
        return 0, self._graph.pool()

    def debug_dump(self, debug_path: str) -> None:
        """Writes a line for each command."""
        Path(debug_path).write_text(self._graph.describe(), encoding="utf-8")

    def instantiate(self) -> None:
        """A graph is ready when its capture ends."""

    def enable_debug_mode(self) -> None:
        """`debug_dump` always works."""

    def register_generator_state(self, generator: torch.Generator) -> None:
        """Every generator that a capture draws from is followed."""


class graph:
    """Captures the work of a `with` block, in place of running it."""

    def __init__(
        self,
        cuda_graph: Graph,
        pool: Pool | None = None,
        stream: torch.Stream | None = None,
        capture_error_mode: str = "global",
        **_: Any,
    ) -> None:
        self.cuda_graph, self._pool, self._stream = cuda_graph, pool, streams.stream(stream)

    def __enter__(self) -> None:
        self._stream.__enter__()
        self.cuda_graph.capture_begin(self._pool)

    def __exit__(self, *exception: object) -> None:
        self.cuda_graph.capture_end()
        self._stream.__exit__(*exception)


def make_graphed_callables(callables: Any, sample_args: Any, *args: Any, **kwargs: Any) -> Any:
    """As `torch.cuda.make_graphed_callables`. It is that function, in whose eyes `torch.cuda` is "vk"."""
    cuda = types.SimpleNamespace(
        CUDAGraph=Graph,
        graph=graph,
        Stream=streams.Stream,
        stream=streams.stream,
        synchronize=devices.synchronize,
    )
    autocasts = functools.partial(torch.is_autocast_enabled, "vk")
    its_torch = types.SimpleNamespace(**vars(torch) | {"cuda": cuda, "is_autocast_enabled": autocasts})
    original = _PYTORCH_MAKE_GRAPHED_CALLABLES
    names = original.__globals__ | {"torch": its_torch, "graph_pool_handle": graph_pool_handle}
    rebound = types.FunctionType(original.__code__, names, argdefs=original.__defaults__)
    rebound.__kwdefaults__ = original.__kwdefaults__
    return rebound(callables, sample_args, *args, **kwargs)
