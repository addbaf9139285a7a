"""Leads PyTorch's compiler to ours, once a program imports it. Graphs for other devices do not change."""

from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from torch_vk import _C
from torch_vk._patches.imports import when_imported
from torch_vk._patches.patching import Function, override, wrap
from torch_vk.compile import draws
from torch_vk.compile.state import current_options


def _on_vk(value: Any, *_: Any) -> bool:
    return torch.is_tensor(value) and value.is_vk


def _compile_fx(original: Function, model_: Any, example_inputs_: Any, *args: Any, **options: Any) -> Any:
    module, inputs = model_, example_inputs_  # which callers may name
    nodes = module.graph.nodes if isinstance(module, torch.fx.GraphModule) else []
    values = [inputs, [node.meta.get("example_value", node.meta.get("val")) for node in nodes]]
    if current_options.get() is not None or not any(map(_on_vk, tree_leaves(values))):
        return original(module, inputs, *args, **options)
    from torch_vk.compile.backend import compile_graph  # which imports all of Inductor

    named = dict(zip(("inner_compile", "config_patches", "decompositions"), args, strict=False))
    return compile_graph(original, module, inputs, **named, **options)


def _take_graphs(compile_fx: Any) -> None:
    wrap(compile_fx, "compile_fx", everywhere=True)(_compile_fx)


def _prepare_dynamo(dynamo: Any) -> None:
    from torch_vk.compile import tracing

    tracing.install()


def _count_steps_beside_the_rate(optimizers: Any) -> None:
    """Dynamo traces every optimizer as capturable, but makes it so only on the devices that it knows."""

    @wrap(optimizers.OptimizerVariable, "_set_capturable")
    def set_capturable(original: Function, traced: Any, *args: Any) -> None:
        for group in traced.value.param_groups:
            is_new = not any(it in traced.value.state for it in group["params"])
            if "capturable" in group and _on_vk(group.get("lr")) and is_new:
                group["capturable"] = True
        original(traced, *args)


def _convolution_format(input: torch.Tensor, weight: torch.Tensor, backend: Any) -> torch.memory_format:
    return _C.convolution_format(input, weight)


def install() -> None:
    override(torch._C, "_conv_determine_backend_memory_format", _on_vk, _convolution_format)
    when_imported("torch._inductor.compile_fx")(_take_graphs)
    when_imported("torch._functorch.partitioners")(draws.save_in_checkpoints)
    when_imported("torch._dynamo")(_prepare_dynamo)
    # Dynamo fails on a generator's state, so such calls break the graph, as CUDA's do.
    when_imported("torch._dynamo.trace_rules")(lambda rules: rules.add("torch_vk.vk.random"))
    when_imported("torch._dynamo.variables.optimizer")(_count_steps_beside_the_rate)
