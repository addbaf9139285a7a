"""Products and convolutions as Inductor's templates, so that elementwise work joins their kernels."""

from typing import Any

import torch
from torch._inductor import ir, lowering
from torch._inductor.graph import GraphLowering
from torch._inductor.utils import convert_shape_to_inductor
from torch._inductor.virtualized import V
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols, statically_known_true
from torch.utils._pytree import tree_leaves

from torch_vk.compile.layouts import example_of
from torch_vk.compile.state import current_options

aten = torch.ops.aten

_PRODUCTS = (aten.mm.default, aten.addmm.default, aten.bmm.default, aten.baddbmm.default)
_HALVES = (torch.float16, torch.bfloat16)
_FLOATS = (*_HALVES, torch.float32, torch.float64)
# All of _FLOATS hold their numbers.
_BYTES = (
    torch.int8,
    torch.uint8,
    torch.float8_e4m3fn,
    torch.float8_e5m2,
    torch.float8_e4m3fnuz,
    torch.float8_e5m2fnuz,
)
_CAST = torch.ops.prims.convert_element_type.default
_IN_PACK = 8  # halves, or the bytes that are scaled together


class Product(ir.TemplateBuffer):
    """`call` fills it. Its place {out} takes the buffer, and the numbered ones take the inputs."""

    def __init__(self, layout: ir.Layout, inputs: list[Any], call: str) -> None:
        tensors = [ir.ExternKernel.realize_input(it) for it in inputs]
        for it in tensors:
            ir.as_storage_and_layout(it, freeze=True)
        super().__init__(layout, tensors, None)
        self.call = call

    def code(self) -> str:
        return self.call.format(*(it.codegen_reference() for it in self.inputs), out=self.get_name())


def _value(node: Any) -> Any:
    return node.meta["val"]


def _fill(like: torch.Tensor, order: list[int], inputs: list[Any], call: str) -> ir.TensorBox:
    """The buffer's dims are in their order in memory, as Inductor fuses only a loop that runs likewise."""
    sizes = convert_shape_to_inductor([like.size(dim) for dim in order])
    back = sorted(range(len(order)), key=order.__getitem__)
    if order != sorted(order):
        call = call.replace("{out}", f"{{out}}.permute({back})")
    product = Product(ir.FixedLayout(like.device, like.dtype, sizes), inputs, call)
    return lowering.permute(ir.TensorBox.create(product), back)


def _narrow_weight(factor: Node) -> tuple[Any, Any] | None:
    """For a right factor that is a cast of bytes, and perhaps scaled by columns: those bytes and scales."""
    turned = factor.target is aten.permute.default and list(factor.args[1]) == [1, 0]  # type: ignore[arg-type]
    widened: Any = factor.args[0] if turned else factor
    scales = None
    if widened.target is aten.mul.Tensor and all(isinstance(it, Node) for it in widened.args):
        widened, scales = sorted(widened.args, key=lambda it: -example_of(_value(it).numel()))
    if (
        widened.target is not _CAST
        or _value(widened.args[0]).dtype not in _BYTES
        or _value(widened).dim() != 2
    ):
        return None
    if scales is not None:
        shape, depth_dim = [1, 1, *_value(scales).shape][-2:], int(turned)
        depth = _value(widened).size(depth_dim)
        by_columns = statically_known_true(shape[depth_dim] == 1) and statically_known_true(
            depth % _IN_PACK == 0
        )
        alike = _value(scales).is_vk and _value(scales).dtype == _value(widened).dtype
        if not by_columns or not alike or str(_value(widened).numel()) != str(_value(factor).numel()):
            return None
    env = V.graph.env
    tensors = [
        env[widened.args[0]],
        *([lowering.view(env[scales], convert_shape_to_inductor(shape))] if scales else []),
    ]
    weight, *others = (lowering.permute(it, [1, 0]) if turned else it for it in tensors)
    return weight, (others[0] if others else None)


def _multiply(node: Node, args: Any, kwargs: dict[str, Any]) -> ir.TensorBox | None:
    result, factor = _value(node), node.args[-1]
    order = list(range(result.dim()))
    if not all(isinstance(it, int | float) for it in kwargs.values()):
        return None
    if result.dim() == 2 and not kwargs and isinstance(factor, Node) and (narrow := _narrow_weight(factor)):
        inputs = [args[-2], *narrow, args[0] if len(args) == 3 else None]
        numbers = iter(range(len(inputs)))
        places = ", ".join("None" if it is None else f"{{{next(numbers)}}}" for it in inputs)
        return _fill(
            result, order, [it for it in inputs if it is not None], f"multiply_widened({{out}}, {places})"
        )
    written = [f"{{{n}}}" for n in range(len(args))] + [f"{name}={it!r}" for name, it in kwargs.items()]
    name = node.target.overloadpacket.__name__  # type: ignore[union-attr]
    return _fill(result, order, list(args), f"torch.{name}({', '.join(written)}, out={{out}})")


def _prefers_channels_last(node: Node) -> bool:
    """Eager mode would copy the input to that layout. In inference, the result can stay in it."""
    image, weight = map(_value, node.args[:2])
    options, (*_, transposed, _, groups) = current_options.get(), node.args
    if not (options and options.plans_for_gpu) or image.dtype not in _HALVES or image.dim() != 4:
        return False
    whole_packs = all(statically_known_true(it % _IN_PACK == 0) for it in weight.shape[:2])
    return whole_packs and groups == 1 and not transposed and example_of(weight.shape[2:].numel()) > 1


def picks_layouts(module: torch.fx.GraphModule, *, is_inference: bool) -> bool:
    convolutions = module.graph.find_nodes(op="call_function", target=aten.convolution.default)
    return is_inference and any(map(_prefers_channels_last, convolutions))


def _convolve(graph: GraphLowering, node: Node, args: Any) -> ir.TensorBox | None:
    image, weight, bias, stride, padding, dilation, transposed, _, groups = args
    settings, result = (stride, padding, dilation, groups), _value(node)
    is_full = all(statically_known_true(_value(it).numel() > 0) for it in node.args[:2])
    if transposed or not is_full or not all(isinstance(it, int) for it in tree_leaves(settings)):
        return None
    order = sorted(range(result.dim()), key=lambda dim: -example_of(result.stride(dim)))
    if graph.layout_opt and _prefers_channels_last(node):
        image, order = ir.ExternKernel.require_channels_last(image), [0, 2, 3, 1]
    tensors = [it for it in (image, weight, bias) if it is not None]
    places = ", ".join(["{0}, {1}", "None" if bias is None else "{2}", *map(str, settings)])
    return _fill(result, order, tensors, f"convolve_into({{out}}, {places})")


def lower(graph: GraphLowering, node: Node, args: Any, kwargs: dict[str, Any], as_traced: Any) -> Any:
    """None if the node is no product that a template can fill."""
    if node.target not in (*_PRODUCTS, aten.convolution.default):
        return None
    values = [_value(it) for it in (node, *node.all_input_nodes)]
    plain = all(torch.is_tensor(it) and it.layout == torch.strided and it.dtype in _FLOATS for it in values)
    if not plain or len({(it.device, it.dtype) for it in values}) > 1 or free_unbacked_symbols(values):
        return None
    if node.target is aten.convolution.default:
        picks = graph.layout_opt and _prefers_channels_last(node)
        return _convolve(graph, node, args if picks else as_traced(args, node.args))
    return _multiply(node, args, kwargs)
