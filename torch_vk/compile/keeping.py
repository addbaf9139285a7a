"""Which results are kept in a buffer, where Inductor would compute them again in each loop that reads them. A
buffer that only one fused kernel uses never reaches memory."""

from itertools import takewhile
from typing import Any

from torch._inductor import ir
from torch._inductor.utils import sympy_product
from torch._inductor.virtualized import V

from torch_vk.compile.engines.products import Product
from torch_vk.compile.loops import are_equal

_COSTLY = 500  # in simple operations


def _sources(tensor: ir.IRNode) -> list[Any]:
    return [V.graph.try_get_buffer(it) for it in tensor.get_read_names()]


def _awaits_a_fold(tensor: ir.TensorBox, product: Product) -> bool:
    """One that comes after the product, such as a norm's mean. It then cannot join the product's kernel."""
    later = {it.get_name() for it in takewhile(lambda it: it is not product, reversed(V.graph.buffers))}
    waiting = _sources(tensor)
    while waiting:
        source = waiting.pop()
        if isinstance(source, ir.ComputedBuffer) and source.get_name() in later:
            if source.get_reduction_type():
                return True
            later.remove(source.get_name())
            waiting += _sources(source)
    return False


def keep_shared(operands: list[ir.TensorBox], sizes: Any, over_lists: bool) -> None:
    """Such as a norm's statistics, whose last steps then join their reduction, and an optimizer's numbers."""
    for it in operands:
        from_a_fold = any(
            source.get_reduction_type() for source in _sources(it) if isinstance(source, ir.ComputedBuffer)
        )
        is_broadcast = not are_equal(it.get_numel(), sympy_product(sizes))
        if is_broadcast and (from_a_fold or over_lists):
            it.realize()


def keep_if_it_pays(lowered: ir.TensorBox, cost: float) -> None:
    """What follows a product takes its place in memory, unless it is wider. A residual stream is such."""
    products = (it for it in _sources(lowered) if isinstance(it, Product))
    follows = (
        are_equal(it.get_numel(), lowered.get_numel())
        and lowered.get_dtype().itemsize <= it.get_dtype().itemsize
        and not _awaits_a_fold(lowered, it)
        for it in products
    )
    if cost >= _COSTLY or (len(V.graph.current_node.users) > 1 and any(follows)):
        lowered.realize()
