"""Steps round an operator that PyTorch cannot trace on any device, as when its gradient has a shape that
depends on the data. The graph is cut until that operator stands alone, and all else is compiled."""

import functools
import itertools
import operator
import re
import traceback
from pathlib import Path
from typing import Any

import torch
from torch._dynamo.exc import TorchDynamoException
from torch.fx import Graph, GraphModule, Node
from torch.utils._pytree import tree_leaves

from torch_vk._patches.patching import Function

# An error in one of these is a bug of ours.
_OURS = {
    Path(__file__).with_name(f"{name}.py")
    for name in ("decompositions", "flex_attention", "scans", "upsampling")
}
# Those of torch.func and forward mode. Their tensors cannot pass from part to part.
_TRANSFORMS = "_increment_nesting|_enter_dual_level"


def is_pytorchs(error: Exception) -> bool:
    """Whether it comes from tracing the graph, before any of it is compiled."""
    files = [Path(it.filename) for it in traceback.extract_tb(error.__traceback__)]
    within = list(itertools.dropwhile(lambda it: it.parent.name != "_aot_autograd", files))
    if not within or isinstance(error, TorchDynamoException):  # such as a request to start again
        return False
    in_compiler = any("_inductor" in it.parts or it in _OURS for it in within)
    return not in_compiler and Path(__file__).parent not in within[-1].parents


def _computes(node: Node) -> bool:
    """The other calls change a mode, such as autocast. They stay outside, so that it holds for every part."""
    values = tree_leaves([it.meta.get("example_value") for it in (node, *node.all_input_nodes)])
    numbers = (torch.Tensor, *torch.types.py_sym_types)
    return node.op.startswith("call") and any(isinstance(it, numbers) for it in values)


def _lazily_compiled(root: GraphModule, graph: Graph, settings: dict[str, Any]) -> Function:
    @functools.cache
    def compiled() -> Function:
        """Dynamo never traces a module that was made while it compiled."""
        return torch.compile(GraphModule(root, graph), options=settings or None)

    def part(*args: Any) -> Any:
        return compiled()(*args)

    return part


def _extract(nodes: list[Node]) -> tuple[Graph, list[Node], list[Node]]:
    """A graph of their own, and its arguments and results."""
    graph, inside = Graph(), set(nodes)
    used = dict.fromkeys(it for node in nodes for it in node.all_input_nodes if it not in inside)
    arguments = [it for it in used if it.op != "get_attr"]
    copies = {it: graph.placeholder(it.name) for it in arguments}
    for node in (*(it for it in used if it.op == "get_attr"), *nodes):
        copies[node] = graph.node_copy(node, copies.__getitem__)
    results = [it for it in nodes if not inside.issuperset(it.users)]
    graph.output([copies[it] for it in results])
    return graph, arguments, results


def compile_in_parts(module: GraphModule, error: Exception, settings: dict[str, Any]) -> Function:
    """Dynamo takes the parts at their first call, and those that fail come back here."""
    calls = [it for it in module.graph.nodes if _computes(it) and it.target is not operator.getitem]
    if len(calls) <= 1 or any(re.search(_TRANSFORMS, str(it.target)) for it in module.graph.nodes):
        return module.forward
    named = re.search(r"While executing %(\w+)", str(error))
    place = next((n for n, it in enumerate(calls) if named and it.name == named[1]), len(calls) // 2)
    cut = calls[max(place, 1)]
    return _with_compiled_parts(module, lambda it: (it < cut) if _computes(it) else None, settings)


def _with_sparse_gradients(module: GraphModule) -> set[Node]:
    """Such as a sparse embedding, and all that its gradient flows through. Tracing takes that for dense."""

    def backward_of(node: Node) -> Any:
        return getattr(node.meta.get("example_value"), "grad_fn", None)

    found: set[Node] = set()
    for node in reversed(module.graph.nodes):
        backward = backward_of(node)
        makes_one = getattr(backward, "_saved_sparse", False) or getattr(
            backward, "_saved_sparse_grad", False
        )
        if makes_one or (backward is not None and not found.isdisjoint(node.users)):
            found.add(node)
    return found


def compile_around_sparse_gradients(module: GraphModule, settings: dict[str, Any]) -> Function | None:
    alone = _with_sparse_gradients(module)
    if not alone:
        return None
    return _with_compiled_parts(module, lambda it: 0 if _computes(it) and it not in alone else None, settings)


def _with_compiled_parts(module: GraphModule, part_of: Function, settings: dict[str, Any]) -> Function:
    """Neighbours of one part are compiled together, and those of none run as they are."""
    whole, copies = Graph(), dict[Node, Node]()
    in_order = sorted(module.graph.nodes, key=lambda it: it.op not in ("placeholder", "get_attr"))
    for name, run in itertools.groupby(in_order, part_of):
        if name is None:
            for node in run:
                copies[node] = whole.node_copy(node, copies.__getitem__)
            continue
        graph, arguments, results = _extract(list(run))
        part = whole.call_function(_lazily_compiled(module, graph, settings), (*map(copies.get, arguments),))
        copies |= {it: whole.call_function(operator.getitem, (part, n)) for n, it in enumerate(results)}
    return GraphModule(module, whole).forward
