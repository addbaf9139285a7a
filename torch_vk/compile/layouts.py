"""Gives traced tensors the strides that they have in eager mode."""

from typing import Any

import torch
from torch._dispatch.python import no_python_dispatcher
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from torch_vk import _C, vk
from torch_vk._patches.patching import Function, wrap

# PyTorch traces these with other strides than the CPU's kernels give, and ours. The kernel is asked instead.
_ASKED = frozenset(
    """
    _native_batch_norm_legit _native_batch_norm_legit_functional _native_batch_norm_legit_no_training
    native_batch_norm native_batch_norm_backward native_dropout_backward nonzero_static normal
    copysign ldexp pow xlogy special_xlog1py logit_backward hardswish_backward hardtanh_backward glu_backward
    _fft_c2c _fft_c2r _fft_r2c channel_shuffle pixel_shuffle pixel_unshuffle max_unpool2d max_unpool3d
    reflection_pad2d_backward replication_pad2d_backward reflection_pad3d_backward replication_pad3d_backward
    binary_cross_entropy_backward log_sigmoid_forward _log_softmax_backward_data
    linalg_solve_triangular
    nll_loss2d_forward nll_loss2d_backward _scaled_dot_product_fused_attention_overrideable
    _scaled_dot_product_flash_attention_for_cpu _scaled_dot_product_flash_attention_for_cpu_backward
    """.split()
)


def example_of(number: Any) -> Any:
    return number.node.hint if isinstance(number, torch.types.py_sym_types) else number


def _order_of(tensor: torch.Tensor) -> list[int]:
    """Its dims, the outermost in memory first."""
    return sorted(range(tensor.dim()), key=lambda dim: -example_of(tensor.stride(dim)))


def _lie_alike(one: Any, other: Any) -> bool:
    if not (torch.is_tensor(one) and torch.is_tensor(other)) or free_unbacked_symbols([one, other]):
        return True
    if list(map(example_of, one.shape)) != list(map(example_of, other.shape)):
        return True  # devices differ in what an operator leaves for its own gradient
    moving = [dim for dim, size in enumerate(one.shape) if example_of(size) > 1]
    return [it for it in _order_of(one) if it in moving] == [it for it in _order_of(other) if it in moving]


def laid_out_as(results: Any, models: Any) -> Any:
    """The results, with their dims in the order in memory that the models' have."""

    def lay_out(result: Any, model: Any) -> Any:
        if _lie_alike(result, model):
            return result
        order = _order_of(model)
        return result.permute(order).contiguous().permute(sorted(range(len(order)), key=order.__getitem__))

    if isinstance(results, list | tuple):
        return (list if isinstance(results, list) else tuple)(map(lay_out, results, models))
    return lay_out(results, models)


def _ask_the_kernel(operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """It is captured and never run, so its arguments need no values, and no generator moves."""

    def real(it: torch.Tensor) -> torch.Tensor:
        layout = tree_map(example_of, (list(it.shape), list(it.stride())))
        made = torch.empty_strided(*layout, dtype=it.dtype, device=it.device)
        made = made.fill_(1) if it.is_cpu else made
        return made.conj() if it.is_conj() else made

    graph = _C.Graph()
    with _disable_current_modes(), no_python_dispatcher(), torch._C.DisableTorchFunction(), torch.no_grad():
        graph.begin_capture(None)
        try:
            args, kwargs = tree_map_only(torch.Tensor, real, tree_map(example_of, (args, kwargs)))
            return operator(*args, **kwargs)
        finally:
            graph.reset()


def _widens_a_broadcast(operator: Any, args: Any, results: Any) -> bool:
    """Tracing casts the operands first, which gives an expanded one strides, and so a say in the layout."""
    if not (torch.is_tensor(results) and results.is_vk and torch.Tag.pointwise in operator.tags):
        return False
    tensors = [it for it in args if torch.is_tensor(it) and it.layout == torch.strided and it.dim() > 1]
    if len(tensors) < 2 or operator._schema.is_mutable or free_unbacked_symbols(tensors):
        return False
    moving = [
        [step for size, step in zip(it.shape, it.stride(), strict=True) if example_of(size) > 1]
        for it in tensors
    ]
    steps = [list(map(example_of, it)) for it in moving]
    computed_in = (
        torch.promote_types(results.dtype, torch.float32) if results.is_floating_point() else results.dtype
    )
    is_cast = any(0 in own and it.dtype != computed_in for it, own in zip(tensors, steps, strict=True))
    return is_cast and any(
        list(filter(None, own)) != sorted(filter(None, own), reverse=True) for own in steps
    )


def _trace(
    original: Function, mode: FakeTensorMode, operator: Any, types: Any, args: Any, kwargs: Any
) -> Any:
    results = original(mode, operator, types, args, kwargs)
    name = getattr(operator, "_opname", None)
    if (
        name is None
        or not (name in _ASKED or _widens_a_broadcast(operator, args, results))
        or _C.is_capturing()
    ):
        return results
    tensors = [it for it in tree_leaves(results) if torch.is_tensor(it) and it.is_vk and it.dim() > 1]
    given = [
        it for it in tree_leaves((args, kwargs)) if isinstance(it, (torch.Tensor, *torch.types.py_sym_types))
    ]
    if not tensors or "out" in kwargs or free_unbacked_symbols(given):
        return results
    try:
        with vk.device(tensors[0].device):
            models = _ask_the_kernel(operator, args, kwargs)
    except RuntimeError:  # it reads its arguments, as `normal` does, or memory is short
        models = tree_map_only(torch.Tensor, lambda it: it.new_empty(it.shape), results)
    with mode:
        return tree_map_only(torch.Tensor, _as_no_view, laid_out_as(results, models))


def _as_no_view(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.new_empty_strided(tensor.shape, tensor.stride())


def install() -> None:
    wrap(FakeTensorMode, "_dispatch_impl")(_trace)
