"""Lets operators over lists, such as an optimizer's, update their tensors in place. Tracing has made each
give new tensors, which it copies back one by one at the end."""

from collections.abc import Iterator
from typing import Any

import torch
from torch._inductor import ir, lowering
from torch._inductor.virtualized import V
from torch.fx import Node
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten

_library = torch.library.Library("torch_vk", "FRAGMENT")


def _in_place_form(operator: Any) -> Any:
    name = operator.overloadpacket.__name__
    form = getattr(getattr(aten, f"{name}_", None), operator._overloadname, None)
    return form if form and _writes_to_lists(form) else None


def _callable_by_inductor(operator: Any) -> Any:
    """Inductor calls an operator that writes to lists only if it is not ATen's."""
    name = operator.__name__.replace(".", "_")
    if not hasattr(torch.ops.torch_vk, name):
        _library.define(name + "(" + str(operator._schema).partition("(")[2])
        _library.impl(name, operator, "CompositeExplicitAutograd")
        torch.library.register_fake(f"torch_vk::{name}", lambda *args, **kwargs: None, lib=_library)
    return getattr(torch.ops.torch_vk, name).default


def _storages(tree: Any) -> Iterator[StorageWeakRef]:
    for node in tree_leaves(tree):
        values = tree_leaves(node.meta.get("val")) if isinstance(node, Node) else []
        yield from (StorageWeakRef(it.untyped_storage()) for it in values if torch.is_tensor(it))


def _needed_after(node: Node) -> set[StorageWeakRef]:
    """The memory whose present contents are still read, by the graph or by its caller."""
    nodes = list(node.graph.nodes)
    later = nodes[nodes.index(node) + 1 :]
    copies = [it for it in later if it.target is aten.copy_.default]
    given = set(_storages([it for it in nodes if it.op in ("placeholder", "get_attr")]))
    kept = given - set(_storages([it.args[0] for it in copies]))
    read = [it.args[1] if it.target is aten.copy_.default else it.all_input_nodes for it in later]
    return kept | set(_storages(read))


def _writes_to_lists(operator: Any) -> bool:
    return operator.name().startswith(("aten::_foreach_", "aten::_fused_")) and not operator._schema.returns


def prepare_to_change(tensor: ir.TensorBox) -> None:
    """What reads its present contents, and has not been computed yet, must be computed first."""
    tensor.realize()
    for name in tensor.get_read_names():
        V.graph.mark_buffer_mutated(name)


def update_in_place(node: Node, args: Any, kwargs: dict[str, Any]) -> Any:
    """The lists that were written, or None if this is no operator that can do so."""
    operator = _in_place_form(node.target)
    if operator is None:
        return None
    places = [
        n for n, it in enumerate(operator._schema.arguments) if it.alias_info and it.alias_info.is_write
    ]
    if max(places) >= len(args):
        return None
    written = [node.args[n] for n in places]
    old, new = [it.meta["val"] for it in tree_leaves(written)], tree_leaves(node.meta["val"])
    storages = list(_storages(written))
    others = _storages([[it for n, it in enumerate(node.args) if n not in places], node.kwargs])
    fits = len(old) == len(new) and all(
        a.is_vk and a.dtype == b.dtype and str((a.shape, a.stride())) == str((b.shape, b.stride()))
        for a, b in zip(old, new, strict=False)
    )
    if not fits or len(set(storages)) < len(storages) or set(storages) & (_needed_after(node) | set(others)):
        return None
    lists = [args[n] for n in places]
    if not all(isinstance(it.data, ir.StorageBox) for it in tree_leaves(lists)):  # and no views
        return None
    for it in tree_leaves(lists):
        prepare_to_change(it)
    lowering.fallback_handler(_callable_by_inductor(operator), add_to_fallback_set=False)(*args, **kwargs)
    return lists if len(lists) > 1 else lists[0]


def install() -> None:
    """A cached graph names these operators without compiling anything."""
    for name in torch._C._dispatch_get_all_op_names():
        packet, _, overload = name.removeprefix("aten::").partition(".")
        if name.startswith(("aten::_foreach_", "aten::_fused_")) and packet.endswith("_"):
            operator = getattr(getattr(aten, packet), overload or "default")
            if _writes_to_lists(operator):
                _callable_by_inductor(operator)
