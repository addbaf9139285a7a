"""Decides for each operator whether it is a formula, one of Inductor's plain loops, or a call of its own."""

from collections.abc import Callable
from typing import Any

import sympy
import torch
from torch._inductor import ir, lowering
from torch._inductor.graph import GraphLowering
from torch._inductor.ops_handler import DefaultHandler
from torch._inductor.utils import convert_shape_to_inductor
from torch._inductor.virtualized import ops
from torch._prims_common import is_non_overlapping_and_dense_or_false
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._pytree import tree_leaves, tree_map

from torch_vk._patches.patching import Function, wrap
from torch_vk._versions import INDUCTOR_WRAPS_EVERY_INDEX
from torch_vk.compile import keeping, lists, triton_calls
from torch_vk.compile.draws import draws
from torch_vk.compile.engines import products
from torch_vk.compile.formulas import Operand, describe_call, find_formula
from torch_vk.compile.state import current_options

aten = torch.ops.aten

# Inductor lowers these, and views, to loads, stores and folds.
_LOOPS = """
    _unsafe_view clone copy copy_ lift_fresh_copy convert_element_type full empty empty_strided iota where cat
    slice_scatter select_scatter constant_pad_nd repeat rev gather embedding index _unsafe_index
    sum prod mean any amax amin max min argmax argmin
""".split()
# Pointwise, though PyTorch has not tagged them so.
_UNTAGGED = """
    floor_divide elu_backward hardsigmoid_backward hardswish hardswish_backward hardtanh_backward softshrink
    hardshrink_backward softshrink_backward leaky_relu_backward mish_backward softplus_backward _prelu_kernel
""".split()
# These change a tensor's shape or storage, which only Inductor itself can follow.
_RESHAPING = ("resize_", "resize_as_", "set_", "as_strided_")
_INDEX_THAT_MAY_NOT_WRAP = {"embedding": 1, "gather": 2}  # its place among the arguments
_MOST_PARTS = 8  # of a concatenation; its own kernel takes any number in one launch


def _tensors_in(tree: Any) -> list[torch.Tensor]:
    values = (it.meta.get("val") if isinstance(it, torch.fx.Node) else it for it in tree_leaves(tree))
    return [it for it in tree_leaves(list(values)) if torch.is_tensor(it)]


def _is_over_lists(target: Any) -> bool:
    return target.name().startswith("aten::_foreach_")


def _as_formula(target: Any, args: Any, kwargs: dict[str, Any], result: torch.Tensor) -> ir.TensorBox | None:
    """An operator over lists has one tensor in each."""
    is_list = _is_over_lists(target)
    arguments = tree_leaves((args, kwargs)) if is_list else [*args, *kwargs.values()]
    if target.namespace != "aten" or not all(
        isinstance(it, ir.TensorBox | sympy.Expr | int | float | str | None) for it in arguments
    ):
        return None

    def describe(argument: Any) -> Any:
        if isinstance(argument, sympy.Expr):
            return Operand(torch.int64 if argument.is_integer else torch.float64, is_number=True)
        if isinstance(argument, ir.TensorBox):
            return Operand(argument.get_dtype(), is_number=not argument.get_size())
        return argument

    # A symbolic number is passed as a tensor, which takes another overload.
    symbolic = any(isinstance(it, sympy.Expr) for it in arguments)
    name = (target.overloadpacket if symbolic else target).__name__
    call = describe_call(name, *tree_map(describe, (list(args), dict(kwargs))))
    formula = find_formula(call)
    if formula is None or formula.result != result.dtype:
        return None

    given = [it for it in arguments if isinstance(it, ir.TensorBox)]
    keeping.keep_shared(given, convert_shape_to_inductor(result.shape), is_list)
    tensors = lowering.broadcast_tensors(*given)
    loaders = (it.make_loader() for it in tensors)

    def reader(operand: Any) -> Callable[[Any], Any]:
        if isinstance(operand, ir.TensorBox):
            return next(loaders)
        return lambda index: ops.index_expr(operand, describe(operand).dtype)

    readers = [reader(it) for it in arguments if isinstance(it, ir.TensorBox | sympy.Expr)]

    def element(index: Any) -> Any:
        return ops.vk_formula(call, *(it(index) for it in readers))

    lowered = ir.Pointwise.create(
        device=result.device, dtype=result.dtype, inner_fn=element, ranges=tensors[0].get_size()
    )
    keeping.keep_if_it_pays(lowered, formula.cost)
    return lowered


def _as_formulas(target: Any, args: Any, kwargs: dict[str, Any], results: list[torch.Tensor]) -> Any:
    """An operator over lists, a tensor at a time. `batches` brings the launches together again."""
    listed = [it for it in (*args, *kwargs.values()) if isinstance(it, list | tuple)]
    # With a number of its own, each tensor would get a program of its own.
    if not all(isinstance(it, ir.TensorBox) for it in tree_leaves(listed)) or (
        target._overloadname == "Tensor" and len(listed) > 2
    ):
        return None
    formulas = []
    for place, result in enumerate(results):
        own = [[it[place]] if isinstance(it, list | tuple) else it for it in args]
        if (formula := _as_formula(target, own, kwargs, result)) is None:
            return None
        formulas.append(formula)
    return formulas


def _is_plain_loop(target: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    name = target.overloadpacket.__name__
    if name == "cat":
        return len(args[0]) <= _MOST_PARTS
    if name in ("argmax", "argmin"):  # Inductor may reorder several dims, and so their positions
        return len(args[0].get_size()) == 1 or [*args[1:], kwargs.get("dim")][0] is not None
    return name in _LOOPS or (target.is_view and target is not aten.view.dtype)


def _only_copies_an_argument(node: torch.fx.Node) -> bool:
    """There is nothing to fuse it with, and the driver's own copy needs no kernel."""
    neighbours = {it.op for it in (*node.all_input_nodes, *node.users)}
    return node.target is aten.clone.default and neighbours == {"placeholder", "output"}


def _with_negative_indices_beyond_range(node: torch.fx.Node, args: Any, place: int) -> Any:
    (index,) = _tensors_in(node.args[place])
    unsigned = _as_formula(aten.bitwise_and.Scalar, (args[place], torch.iinfo(index.dtype).max), {}, index)
    return *args[:place], unsigned, *args[place + 1 :]


def _as_traced(argument: Any, node: Any) -> Any:
    """With the strides that it has in eager mode, on which an operator's result may depend."""
    if isinstance(argument, list | tuple) and isinstance(node, list | tuple):
        return type(argument)(map(_as_traced, argument, node))
    value: Any = node.meta.get("val") if isinstance(node, torch.fx.Node) else None
    if not isinstance(argument, ir.TensorBox) or not torch.is_tensor(value) or value.layout != torch.strided:
        return argument
    if free_unbacked_symbols(value) or value.dim() < 2 or not is_non_overlapping_and_dense_or_false(value):
        return argument
    return ir.ExternKernel.require_exact_strides(argument, convert_shape_to_inductor(value.stride()))


def _apart_from(written: ir.IRNode, argument: Any) -> Any:
    """Inductor drops a clone, and then makes the operator that read it work in place."""
    if isinstance(argument, list | tuple):
        return type(argument)(_apart_from(written, it) for it in argument)
    if not isinstance(argument, ir.IRNode) or not argument.get_read_names() & written.get_read_names():
        return argument
    copy = lowering.clone(argument)
    copy.realize()
    return copy


def _call_as_it_is(graph: GraphLowering, target: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    node = graph.current_node
    if target._schema.is_mutable and isinstance(args[0], ir.TensorBox):
        lists.prepare_to_change(args[0])
        args = args[0], *_apart_from(args[0], args[1:])
    elif not target._schema.is_mutable and node.target is target:
        args = *_as_traced(args[: len(node.args)], node.args), *args[len(node.args) :]
    if node.target is target and (updated := lists.update_in_place(node, args, kwargs)) is not None:
        return updated
    results = lowering.fallback_handler(target, add_to_fallback_set=False)(*args, **kwargs)
    drawn = (
        [it for it in graph.operations if draws(getattr(it, "op_overload", None))] if draws(target) else []
    )
    if len(drawn) > 1:  # in the program's order, they get eager mode's numbers
        graph.additional_buffer_deps[drawn[-1].get_operation_name()].add(drawn[-2].get_name())
    return results


def _lower(original: Function, graph: GraphLowering, target: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if current_options.get() is not None and target is triton_calls.TARGET:
        return triton_calls.lower(**kwargs)
    is_ours = getattr(target, "namespace", None) in ("aten", "prims", "torch_vk")
    if current_options.get() is None or not is_ours:
        return original(graph, target, args, kwargs)
    graph.garbage_collect_values = False  # a product may look back past a cast
    node, name = graph.current_node, target.overloadpacket.__name__
    inputs, results = _tensors_in([node.args, node.kwargs]), _tensors_in(node)
    gives_number = isinstance(node.meta.get("val"), (*torch.types.py_sym_types, int, float))
    if target in lowering.lowerings and (gives_number or not (inputs or results) or name in _RESHAPING):
        return original(graph, target, args, kwargs)

    if target is aten.copy_.default and args[0] is args[1]:
        return args[0]
    if results and all(it.is_vk for it in results) and not _only_copies_an_argument(node):
        is_pointwise = (
            torch.Tag.pointwise in target.tags or name in _UNTAGGED
        ) and not target._schema.is_mutable
        if is_pointwise and name not in _LOOPS and all(it.is_vk or it.dim() == 0 for it in inputs):
            formula = _as_formula(target, args, kwargs, results[0]) if len(results) == 1 else None
            if formula is not None:
                return formula
        if _is_over_lists(target) and all(it.is_vk or it.dim() == 0 for it in inputs):
            is_real = not any(it.is_complex() for it in (*inputs, *results))
            if (
                is_real
                and not target._schema.is_mutable
                and (formulas := _as_formulas(target, args, kwargs, results))
            ):
                return formulas
        if node.target is target and (product := products.lower(graph, node, args, kwargs, _as_traced)):
            return product
        on_one_device = all(it.device == results[0].device for it in inputs)
        if on_one_device and target in lowering.lowerings and _is_plain_loop(target, args, kwargs):
            if INDUCTOR_WRAPS_EVERY_INDEX and name in _INDEX_THAT_MAY_NOT_WRAP:
                args = _with_negative_indices_beyond_range(node, args, _INDEX_THAT_MAY_NOT_WRAP[name])
            return original(graph, target, args, kwargs)
    return _call_as_it_is(graph, target, args, kwargs)


def _formula_operation(handler: Any, *args: Any) -> Any:
    return handler._default("vk_formula", args, {})


def install() -> None:
    DefaultHandler.vk_formula = _formula_operation  # Inductor's analyses pass it on, as any other
    wrap(GraphLowering, "call_function")(_lower)
