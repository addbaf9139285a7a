"""flex_attention's score and mask functions as one program. csrc/engines/attention/problem.h has the order of
its arguments and results."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Node

from torch_vk.compile.engines.functions import NoFormulaError, Tracer

MOST_POSITIONS = 2**28


class Rule(NamedTuple):
    text: str
    learned: list[int]  # for each element with a gradient that it loads: the captured tensor
    captured: list[Node]  # of the outer graph


def _example(node: Any) -> Any:
    return node.meta.get("example_value", node.meta.get("val")) if isinstance(node, Node) else node


class _PerPair:
    """A function, less all that it computes from captured things alone. The outer graph does that once."""

    def __init__(self, module: GraphModule, given: list[Any], call: Node, captured: list[Node]) -> None:
        placeholders = module.graph.find_nodes(op="placeholder")
        own = placeholders[: len(placeholders) - len(given)]
        outside: dict[Node, Any] = dict(zip(placeholders[len(own) :], given, strict=True))
        graph = Graph()
        inside = {it: graph.placeholder(it.name) for it in own}
        tensors = graph.placeholder("captured")

        def bring_in(node: Node) -> Any:
            if node in inside or not isinstance(outside[node], Node):
                return inside.get(node, outside.get(node))
            if outside[node] not in captured:
                captured.append(outside[node])
            return graph.call_method("__getitem__", (tensors, captured.index(outside[node])))

        for node in (it for it in module.graph.nodes if it.op != "placeholder"):
            inputs = node.all_input_nodes
            if node.op in ("get_attr", "call_module"):
                raise NoFormulaError("it calls a module or another graph")
            is_table = isinstance(_example(node), Tensor) and _example(node).dim() > 0
            if node.op != "output" and (inputs or is_table) and all(it in outside for it in inputs):
                with call.graph.inserting_before(call):
                    outside[node] = call.graph.node_copy(node, outside.__getitem__)
            else:
                inside[node] = graph.node_copy(node, bring_in)
        self.run = GraphModule(module, graph)


def _as_tensor(example: Any, score_dtype: torch.dtype) -> Tensor:
    """A number becomes a tensor without dims, as `captured_tensor` makes it."""
    if isinstance(example, Tensor):
        return example
    if not isinstance(example, torch.types.py_sym_types):
        raise NoFormulaError("it captures what is neither a tensor nor a number")
    return torch.empty((), dtype=_dtype_of(example, score_dtype), device="meta")


def _dtype_of(number: Any, score_dtype: torch.dtype) -> torch.dtype:
    if isinstance(number, float | torch.SymFloat):
        return score_dtype
    return torch.bool if isinstance(number, bool | torch.SymBool) else torch.int64


def captured_tensor(captured: Any, query: Tensor) -> Tensor:
    if isinstance(captured, Tensor):
        return captured.to(query.device)
    dtype = _dtype_of(captured, torch.promote_types(query.dtype, torch.float32))
    return torch.full((), captured, dtype=dtype, device=query.device)


def trace_rule(call: Node) -> Rule:
    """Raises NoFormulaError if no kernel can run the functions."""
    arguments: Any = call.args
    query, _, _, score_mod, block_mask, _, _, score_captures, mask_captures = arguments
    root = call.graph.owning_module
    assert root is not None
    captured: list[Node] = []
    modify, mask = (
        _PerPair(root.get_submodule(function.target), list(given), call, captured).run
        for function, given in ((score_mod, score_captures), (block_mask[-1], mask_captures))
    )
    dtype = torch.promote_types(_example(query).dtype, torch.float32)
    tracer = Tracer([_as_tensor(_example(it), dtype) for it in captured])
    with tracer.tracing():
        score = tracer.argument(dtype).requires_grad_()
        coordinates = [tracer.argument(torch.int64, MOST_POSITIONS) for _ in range(4)]
        tensors = tracer.captured()
        modified = modify(score, *coordinates, tensors).to(dtype)
        learned = list(tracer.learned)
        leaves = [score, *(element for _, _, element in learned)]
        slopes = torch.autograd.grad(modified, leaves, allow_unused=True) if modified.requires_grad else []
        slope = slopes[0] if slopes and slopes[0] is not None else torch.zeros_like(score)
        results: list[Any] = [mask(*coordinates, tensors).bool(), modified, slope]
    reached = [
        (it, its_slope) for it, its_slope in zip(learned, slopes[1:], strict=False) if its_slope is not None
    ]
    for (_, offset, _), its_slope in reached:
        results += [offset, its_slope]
    return Rule(tracer.text(results), [tensor for (tensor, _, _), _ in reached], captured)
