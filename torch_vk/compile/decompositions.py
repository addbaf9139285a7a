"""The operators that are taken apart, because their parts fuse. All others keep their own kernels."""

import functools
import math
from contextvars import ContextVar
from typing import Any

import torch
from torch._decomp import get_decompositions
from torch._inductor import inductor_prims
from torch._prims_common import get_computation_dtype, number_type, type_to_dtype
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._pytree import tree_leaves

from torch_vk._patches.patching import Function
from torch_vk.compile.layouts import laid_out_as

aten = torch.ops.aten

_FROM_PYTORCH = """
    t transpose detach unbind split split_with_sizes unsafe_split _reshape_alias stack flip roll tril triu
    select_backward slice_backward _to_copy masked_fill fill zero arange
    zeros ones new_zeros new_ones new_full new_empty zeros_like ones_like empty_like
    _softmax _log_softmax _safe_softmax _softmax_backward_data _log_softmax_backward_data logsumexp
    native_layer_norm native_layer_norm_backward _fused_rms_norm _fused_rms_norm_backward
    native_group_norm native_group_norm_backward _native_batch_norm_legit_functional
    _native_batch_norm_legit _native_batch_norm_legit_no_training native_batch_norm_backward
    native_dropout_backward mse_loss mse_loss_backward all
""".split()

_UNREDUCED, _MEAN = 0, 1  # kinds of a loss

# The norms' own kernels do not scale their squares.
_within_norm = ContextVar("within_norm", default=False)


def _index_select(source: torch.Tensor, dim: int, index: torch.Tensor) -> Any:
    """As a gather, because PyTorch's own decomposition lets negative indices through."""
    if source.dim() == 0:
        return NotImplemented
    shape = list(source.shape)
    shape[dim] = index.numel()
    along_dim = [size if place == dim % len(shape) else 1 for place, size in enumerate(shape)]
    return source.gather(dim, index.long().reshape(along_dim).expand(shape))


def _power_of_number(base: float, exponent: torch.Tensor) -> torch.Tensor:
    return exponent.new_full((), base, dtype=torch.result_type(base, exponent)) ** exponent


def _scalar_tensor(number: float, dtype: torch.dtype | None = None, **options: Any) -> torch.Tensor:
    return torch.full((), number, dtype=dtype or torch.get_default_dtype(), **options)


def _full(size: Any, number: Any, *, dtype: torch.dtype | None = None, **options: Any) -> Any:
    if dtype is not None:
        return NotImplemented
    return torch.full(size, number, dtype=type_to_dtype(number_type(number)), **options)


def _full_like(x: torch.Tensor, number: Any, *, dtype: Any = None, device: Any = None, **options: Any) -> Any:
    if (options.get("layout") or x.layout) != torch.strided:
        return NotImplemented
    return torch.full(x.shape, number, dtype=dtype or x.dtype, device=device or x.device)


def _conj_of_number(x: Any) -> Any:
    """A gradient conjugates a scalar factor, and PyTorch 2.11's Inductor takes that for a view."""
    if not isinstance(x, complex):
        return NotImplemented
    return torch.scalar_tensor(x.conjugate(), dtype=torch.complex128, device="cpu")


def _any(operator: Any, x: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    """Of bytes it gives bytes, which Inductor's own does not."""
    return operator(x != 0, *args, **kwargs).to(x.dtype) if x.dtype == torch.uint8 else NotImplemented


def _as_strided_copy(x: torch.Tensor, *layout: Any) -> torch.Tensor:
    """For the view, Inductor keeps the layout that was traced."""
    return x.as_strided(*layout).clone(memory_format=torch.contiguous_format)


def _mean_square(x: torch.Tensor, count: Any, dim: Any, keepdim: bool) -> torch.Tensor:
    """Where plain squares leave the dtype's range, those of a larger or a smaller copy serve."""
    limits = torch.finfo(x.dtype)
    step = 2.0 ** (math.frexp(limits.max)[1] * 5 // 8)
    plain, shrunk, grown = ((x * it).square().sum(dim, keepdim=keepdim) / count for it in (1, 1 / step, step))
    result = torch.where(plain < limits.tiny / limits.eps**2, grown / step / step, plain)
    return torch.where(plain > limits.max, shrunk * step * step, result)


def _var_mean(
    x: torch.Tensor, dim: Any = None, *, correction: float | None = None, keepdim: bool = False
) -> Any:
    wide = x.to(get_computation_dtype(x.dtype))
    mean = wide.mean(dim, keepdim=True)
    freedom = x.numel() // torch.sym_max(mean.numel(), 1) - (1 if correction is None else correction)
    if freedom <= 0:  # the operator itself warns
        return NotImplemented
    if _within_norm.get() or x.dtype == torch.float16:
        variance = (wide - mean).square().sum(dim, keepdim=keepdim) / freedom
    else:
        variance = _mean_square(wide - mean, freedom, dim, keepdim)
    return variance.to(x.dtype), mean.view_as(variance).to(x.dtype)


def _var(*args: Any, **kwargs: Any) -> Any:
    both = _var_mean(*args, **kwargs)
    return both if both is NotImplemented else both[0]


def _weights_of(target: torch.Tensor, weight: torch.Tensor | None, ignored: int, like: torch.Tensor) -> Any:
    """Each target's class, which is 0 for one that is ignored, and its weight."""
    counts = target != ignored
    classes = torch.where(counts, target, 0).long()
    weights = counts.to(like.dtype) if weight is None else torch.where(counts, weight.gather(0, classes), 0)
    return counts, classes, weights


def _nll_loss(x: torch.Tensor, target: torch.Tensor, weight: Any, reduction: int, ignored: int) -> Any:
    """A gather, so that logarithms of probabilities need not be stored."""
    if x.dim() != 2 or target.dim() != 1 or not statically_known_true(x.numel() > 0):
        return NotImplemented
    counts, classes, weights = _weights_of(target, weight, ignored, x)
    wide = get_computation_dtype(x.dtype)
    terms = torch.where(counts, -x.gather(1, classes[:, None])[:, 0].to(wide) * weights.to(wide), 0)
    if reduction == _UNREDUCED:
        return terms.to(x.dtype), x.new_zeros(())
    total = weights.to(wide).sum()
    return (terms.sum() / total if reduction == _MEAN else terms.sum()).to(x.dtype), total.to(x.dtype)


def _nll_loss_backward(
    grad: torch.Tensor,
    x: torch.Tensor,
    target: torch.Tensor,
    weight: Any,
    reduction: int,
    ignored: int,
    total: Any,
) -> Any:
    if x.dim() != 2 or target.dim() != 1 or not statically_known_true(x.numel() > 0):
        return NotImplemented
    counts, classes, weights = _weights_of(target, weight, ignored, x)
    shares = torch.where(counts, -(grad / total if reduction == _MEAN else grad) * weights, 0)
    dtype = torch.int32 if x.size(1) < 2**31 else torch.int64
    is_target = torch.arange(x.size(1), dtype=dtype, device=x.device) == classes.to(dtype)[:, None]
    return torch.where(is_target, shares[:, None], 0)


def _as_a_norm(norm: Function) -> Function:
    def decompose(*args: Any) -> Any:
        before = _within_norm.set(True)
        try:
            return norm(*args)
        finally:
            _within_norm.reset(before)

    return decompose


def _with_eager_statistics(norm: Function) -> Function:
    """The saved mean and spread take the arguments' dtype, as on the CPU. PyTorch's own keeps float32."""

    def decompose(*args: Any) -> Any:
        dtype = functools.reduce(torch.promote_types, (it.dtype for it in args if torch.is_tensor(it)))
        result, mean, spread, *rest = norm(*args)
        return result, mean.to(dtype), spread.to(dtype), *rest

    return decompose


def _only_where_it_fuses(operator: Any, decomposition: Function) -> Function:
    def decompose(*args: Any, **kwargs: Any) -> Any:
        tensors = [it for it in tree_leaves((args, kwargs)) if torch.is_tensor(it)]
        devices = filter(None, [*(it.device for it in tensors), kwargs.get("device")])
        dtypes = filter(None, [*(it.dtype for it in tensors), kwargs.get("dtype")])
        fuses = {it.type for it in devices} == {"vk"} and not any(it.is_complex for it in dtypes)
        if operator.overloadpacket is aten.arange:  # fractions need the CPU's wider arithmetic
            fuses &= all(isinstance(it, int | torch.SymInt) for it in args)
        results = decomposition(*args, **kwargs) if fuses else NotImplemented
        if results is NotImplemented or operator.is_view or operator._schema.is_mutable:
            return results
        with disable_proxy_modes_tracing():
            whole = operator(*args, **kwargs)
        return laid_out_as(results, whole)

    return decompose


class _Table(dict):
    def __reduce__(self) -> tuple[Function, tuple[()]]:
        """Inductor's caches are off unless it can pickle the table."""
        return decompositions, ()


@functools.cache
def decompositions() -> dict[Any, Function]:
    table = get_decompositions([getattr(aten, name) for name in _FROM_PYTORCH])
    batch_norms = [
        *(getattr(aten._native_batch_norm_legit, it) for it in ("default", "no_stats")),
        aten._native_batch_norm_legit_functional.default,
        aten._native_batch_norm_legit_no_training.default,
    ]
    for norm in (aten.native_layer_norm.default, *batch_norms):
        table[norm] = _as_a_norm(_with_eager_statistics(table[norm]))
    table[aten.native_group_norm.default] = _as_a_norm(table[aten.native_group_norm.default])
    table |= {it: functools.partial(_any, it) for it in (aten.any.default, aten.any.dim, aten.any.dims)}
    table |= {
        aten.index_select.default: _index_select,
        aten.nll_loss_forward.default: _nll_loss,
        aten.nll_loss_backward.default: _nll_loss_backward,
        aten.var_mean.correction: _var_mean,
        aten.var.correction: _var,
        aten._unsafe_index_put.default: aten.index_put.default,  # Inductor has only a loop for it
        aten.full.default: _full,
        aten.full_like.default: _full_like,
        aten.as_strided_copy.default: _as_strided_copy,
        inductor_prims.fma: lambda a, b, c: a * b + c,  # Dynamo writes addcmul_ and add_ with it
        aten.pow.Scalar: _power_of_number,
        aten._foreach_pow.ScalarAndTensor: lambda base, exponents: [
            _power_of_number(base, it) for it in exponents
        ],
        aten._foreach_copy.default: lambda olds, news, *_: list(map(aten.copy, olds, news)),
        aten.scalar_tensor.default: _scalar_tensor,
    }
    table = {operator: _only_where_it_fuses(operator, it) for operator, it in table.items()}
    return _Table(table | {aten._conj.default: _conj_of_number})
