"""Compiles a graph for "vk". The first import registers the device with Inductor."""

import functools
import hashlib
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch._functorch._aot_autograd import graph_compile
from torch._inductor.codegen import common
from torch._inductor.fx_passes import post_grad, reinplace
from torch._inductor.graph import GraphLowering

from torch_vk import _C, vk
from torch_vk._patches.patching import Function, override, require
from torch_vk.compile import batches, lists, lowering, modes, triton_calls, untraceable
from torch_vk.compile.decompositions import decompositions as our_decompositions
from torch_vk.compile.engines import flex_attention, products, scans
from torch_vk.compile.scheduling import Scheduling
from torch_vk.compile.state import Options, current_options
from torch_vk.compile.wrapper import Wrapper

_NEEDED_PATCHES = (
    "FakeTensorMode._dispatch_impl",
    "GraphLowering.call_function",
    "torch._functorch.partitioners.has_recomputable_ops",
)

aten = torch.ops.aten

_INDUCTOR_SETTINGS = {
    # These would change results or draws, or bring in operators that have no formula.
    "pattern_matcher": False,
    "joint_graph_constant_folding": False,
    "constant_and_index_propagation": False,
    "fallback_random": True,
    "reorder_for_locality": False,
    # The engines do these themselves.
    "split_reductions": False,
    "prologue_fusion": False,
    "comprehensive_padding": False,
    "alignment_asserts": False,
    "triton.cudagraphs": False,
    "graph_partition": False,
    "always_keep_tensor_constants": True,  # or small ones become loops, also on the CPU
    "size_asserts": True,  # where results get the strides that were traced
    "allow_buffer_reuse": False,  # a result may be smaller than was traced
    "cpp_wrapper": False,
    "triton.autotune_at_compile_time": False,
}


class _DeviceCode(common.DeviceOpOverrides):
    def synchronize(self) -> str:
        return "torch.vk.synchronize()"


@functools.cache
def _version() -> str:
    """Changes with all that a cached module depends on."""
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
    return f"{hashlib.sha256(sources).hexdigest()}-{Path(_C.__file__).stat().st_mtime_ns}"


def _has_symbolic_floats(module: torch.fx.GraphModule) -> bool:
    values = (node.meta.get("example_value", node.meta.get("val")) for node in module.graph.nodes)
    return any(isinstance(it, torch.SymFloat) for it in values)


def _join_streams(module: torch.fx.GraphModule) -> None:
    """All of a device's streams are one queue, so Inductor need not tell them apart."""
    for part in (it for it in module.modules() if isinstance(it, torch.fx.GraphModule)):
        for node in part.graph.nodes:
            node.meta.get("custom", {}).pop("stream", None)


def _rewrite_calls_of_functions(module: torch.fx.GraphModule) -> None:
    """Inductor has only Triton's templates for these."""
    higher_order = torch.ops.higher_order
    rewrites = {
        higher_order.flex_attention: flex_attention.rewrite,
        higher_order.associative_scan: scans.rewrite,
    }
    for part in [it for it in module.modules() if isinstance(it, torch.fx.GraphModule)]:
        if calls := [it for it in part.graph.nodes if it.op == "call_function" and it.target in rewrites]:
            for call in calls:
                rewrites[call.target](call)
            part.recompile()


def compile_graph(
    compile_fx: Function,
    module: torch.fx.GraphModule,
    inputs: Any,
    *,
    config_patches: dict[str, Any] | None = None,
    decompositions: dict[Any, Function] | None = None,
    **others: Any,
) -> Function:
    settings = config_patches or {}
    from_dynamo = torch._guards.CompileContext.try_get() is not None
    if from_dynamo and (parts := untraceable.compile_around_sparse_gradients(module, settings)):
        return parts
    options = Options(
        replays=settings.get("triton.cudagraphs", torch._inductor.config.triton.cudagraphs),
        plans_for_gpu=vk.get_device_capability()["plan"] == "gpu",
    )
    require(*_NEEDED_PATCHES, or_else="a compiled graph could give other results")
    tag = f"{torch.compiler.config.cache_key_tag} vk {_version()} {options} {torch.get_default_dtype()}"
    # The backward graph is compiled with the forward one, while `current_options` is set.
    autograd_settings = {"force_non_lazy_backward_lowering": True}
    if calls_triton := triton_calls.may_be_in(module):
        settings = settings | {"fx_graph_cache": False, "fx_graph_remote_cache": False}
    # That cache forgets the guard on a float that has become a constant.
    if calls_triton or _has_symbolic_floats(module):
        autograd_settings |= {"enable_autograd_cache": False, "enable_remote_autograd_cache": False}
    _rewrite_calls_of_functions(module)
    _join_streams(module)
    before = current_options.set(options)
    try:
        with (
            modes.left_on_failure(),
            torch.compiler.config.patch(cache_key_tag=tag),
            torch._functorch.config.patch(autograd_settings),
            mock.patch.dict(reinplace.inplaceable_foreach_ops, clear=True),  # `lists` decides that
        ):
            table = our_decompositions() | decompositions if decompositions else our_decompositions()
            return compile_fx(
                module, inputs, config_patches=settings | _INDUCTOR_SETTINGS, decompositions=table, **others
            )
    except Exception as error:
        if not from_dynamo or not untraceable.is_pytorchs(error):
            raise
        return untraceable.compile_in_parts(module, error, settings)
    finally:
        current_options.reset(before)


common.register_backend_for_device("vk", Scheduling, Wrapper)
common.register_device_op_overrides("vk", _DeviceCode())
# A cache of keys and values is then updated in place. Other devices decompose this operator.
reinplace.inplaceable_ops[aten.index_copy.default] = reinplace.InplaceableOp(aten.index_copy_.default, 0)
post_grad.noop_registry.pop(aten.round.decimals, None)  # its test raises, and integers keep that operator
# No saved tensor is overwritten, so a graph can be kept for a second backward pass.
override(
    graph_compile, "collect_bw_donated_buffer_idxs", lambda *_: bool(current_options.get()), lambda *_: []
)
override(
    GraphLowering, "decide_layout_opt", lambda *_, **__: bool(current_options.get()), products.picks_layouts
)
batches.install()
lists.install()
lowering.install()
