"""Compiles a graph that Dynamo has captured. The first import registers "vk" with Inductor."""

import functools
import hashlib
import operator
import re
import types
import warnings
from pathlib import Path
from typing import Any

import torch
from torch._dynamo.device_interface import DeviceInterface, register_interface_for_device
from torch._dynamo.exc import RestartAnalysis
from torch._inductor import compile_fx
from torch._inductor.codegen import common
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch._inductor.fx_passes import reinplace
from torch.utils.checkpoint import CheckpointPolicy

from torch_vk import _C, vk
from torch_vk._patches.patching import Function
from torch_vk.compile import attention, lowering
from torch_vk.compile.decompositions import decompositions
from torch_vk.compile.scheduling import Scheduling
from torch_vk.compile.state import Options, current_options
from torch_vk.compile.wrapper import Wrapper


class _SaveDraws(CustomGraphPass):
    """Activation checkpointing would draw them again, from a state that PyTorch cannot save for "vk"."""

    def __call__(self, graph: torch.fx.Graph) -> None:
        for node in graph.nodes:
            if lowering.draws(node.target):
                parts = [it for it in node.users if it.target is operator.getitem]
                for it in (node, *parts):
                    it.meta["recompute"] = CheckpointPolicy.MUST_SAVE

    def uuid(self) -> str:
        return type(self).__name__


_INDUCTOR_SETTINGS = {
    "joint_custom_post_pass": _SaveDraws(),
    # These would change results or draws, or bring in operators that have no formula.
    "pattern_matcher": False,
    "joint_graph_constant_folding": False,
    "constant_and_index_propagation": False,
    "fallback_random": True,
    "reorder_for_locality": False,
    # The engines do these themselves.
    "split_reductions": False,
    "layout_optimization": False,
    "comprehensive_padding": False,
    "alignment_asserts": False,
    "triton.cudagraphs": False,
    "graph_partition": False,
    "always_keep_tensor_constants": True,  # or small ones become loops, also on the CPU
    "size_asserts": True,  # where results get the strides that were traced
    "allow_buffer_reuse": False,  # a result may be smaller than was traced
    "cpp_wrapper": False,
}
# The backward graph is compiled with the forward one, while `current_options` is set.
_AUTOGRAD_SETTINGS = {"force_non_lazy_backward_lowering": True, "donated_buffer": False}


class _Interface(DeviceInterface):
    class Worker:
        current_device = staticmethod(vk.current_device)

    device = vk.device
    current_device = staticmethod(vk.current_device)
    device_count = staticmethod(vk.device_count)
    is_available = staticmethod(vk.is_available)
    synchronize = staticmethod(vk.synchronize)

    @staticmethod
    def get_device_properties(device: Any = None) -> Any:
        return types.SimpleNamespace(multi_processor_count=1)  # only for splitting reductions

    @staticmethod
    def get_compute_capability(device: Any = None) -> int:
        return 0


class _DeviceCode(common.DeviceOpOverrides):
    def synchronize(self) -> str:
        return "torch.vk.synchronize()"


@functools.cache
def _version() -> str:
    """Changes with all that a cached module depends on."""
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    return f"{hashlib.sha256(sources).hexdigest()}-{Path(_C.__file__).stat().st_mtime_ns}"


def _names_in(graph: torch.fx.GraphModule) -> set[str]:
    parts = (it for it in graph.modules() if isinstance(it, torch.fx.GraphModule))
    return {getattr(node.target, "__name__", "") for part in parts for node in part.graph.nodes}


def _updates_lists(names: set[str]) -> bool:
    """As optimizers do. Such operators take one launch for all tensors, which no fusion can beat."""
    return any(re.match(r"_(foreach|fused)_\w+_($|\.)", name) for name in names)


def _as_it_is(graph: torch.fx.GraphModule, *, counts_on_the_host: bool = False) -> Function:
    def run(*args: Any) -> Any:
        if counts_on_the_host:
            _C.refuse_in_capture("steps an optimizer that lacks capturable=True")
        return graph.forward(*args)

    return run


def compile_graph(
    compiler: Any, graph: torch.fx.GraphModule, inputs: Any, *, config_patches: Any = None
) -> Function:
    names = _names_in(graph)
    if _updates_lists(names):
        return _as_it_is(graph, counts_on_the_host=any(torch.is_tensor(it) and it.is_cpu for it in inputs))
    if "flex_attention" in names:  # Inductor has only templates for it, and none for this device
        return _as_it_is(graph)
    settings = compiler.config | (config_patches or {})
    options = Options(replays=settings.get("triton.cudagraphs", torch._inductor.config.triton.cudagraphs))
    tag = f"{torch.compiler.config.cache_key_tag} vk {_version()} {options}"
    before = current_options.set(options)
    try:
        with (
            torch.compiler.config.patch(cache_key_tag=tag),
            torch._functorch.config.patch(_AUTOGRAD_SETTINGS),
        ):
            return compile_fx.compile_fx(
                graph, inputs, config_patches=settings | _INDUCTOR_SETTINGS, decompositions=decompositions()
            )
    except RestartAnalysis:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error).strip()[:300]}"
        warnings.warn(f"vk: a graph could not be compiled, so it runs unfused. {cause}", stacklevel=2)
        return _as_it_is(graph)
    finally:
        current_options.reset(before)


register_interface_for_device("vk", _Interface)
common.register_backend_for_device("vk", Scheduling, Wrapper)
common.register_device_op_overrides("vk", _DeviceCode())
# A cache of keys and values is then updated in place. Other devices decompose this operator.
reinplace.inplaceable_ops[torch.ops.aten.index_copy.default] = reinplace.InplaceableOp(
    torch.ops.aten.index_copy_.default, 0
)
attention.install()
lowering.install()
