"""The operators that are taken apart, because their parts fuse. All others keep their own kernels."""

import functools
from typing import Any

import torch
from torch._decomp import get_decompositions
from torch._prims_common import get_computation_dtype
from torch.utils._pytree import tree_leaves

from torch_vk._patches.patching import Function

aten = torch.ops.aten

_FROM_PYTORCH = """
    t transpose detach unbind split split_with_sizes unsafe_split _reshape_alias stack flip roll tril triu
    select_backward slice_backward _to_copy masked_fill fill zero arange
    zeros ones new_zeros new_ones new_full new_empty zeros_like ones_like full_like empty_like
    _softmax _log_softmax _safe_softmax _softmax_backward_data _log_softmax_backward_data logsumexp
    native_layer_norm native_layer_norm_backward _fused_rms_norm _fused_rms_norm_backward
    native_group_norm native_group_norm_backward _native_batch_norm_legit_functional
    _native_batch_norm_legit_no_training native_batch_norm_backward
    native_dropout_backward mse_loss mse_loss_backward all
""".split()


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


def _var_mean(
    x: torch.Tensor, dim: Any = None, *, correction: float | None = None, keepdim: bool = False
) -> Any:
    wide = x.to(get_computation_dtype(x.dtype))
    mean = wide.mean(dim, keepdim=True)
    freedom = x.numel() // torch.sym_max(mean.numel(), 1) - (1 if correction is None else correction)
    if freedom <= 0:  # the operator itself warns
        return NotImplemented
    variance = (wide - mean).square().sum(dim, keepdim=keepdim) / freedom
    return variance.to(x.dtype), mean.view_as(variance).to(x.dtype)


def _var(*args: Any, **kwargs: Any) -> Any:
    both = _var_mean(*args, **kwargs)
    return both if both is NotImplemented else both[0]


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
        return decomposition(*args, **kwargs) if fuses else NotImplemented

    return decompose


class _Table(dict):
    def __reduce__(self) -> tuple[Function, tuple[()]]:
        """Inductor's caches are off unless it can pickle the table."""
        return decompositions, ()


@functools.cache
def decompositions() -> dict[Any, Function]:
    table = get_decompositions([getattr(aten, name) for name in _FROM_PYTORCH])
    for norm in (
        aten.native_layer_norm,
        aten._native_batch_norm_legit_functional,
        aten._native_batch_norm_legit_no_training,
    ):
        table[norm.default] = _with_eager_statistics(table[norm.default])
    table |= {
        aten.index_select.default: _index_select,
        aten.var_mean.correction: _var_mean,
        aten.var.correction: _var,
        aten._unsafe_index_put.default: aten.index_put.default,  # Inductor has only a loop for it
        aten.pow.Scalar: _power_of_number,
        aten.scalar_tensor.default: _scalar_tensor,
    }
    return _Table({operator: _only_where_it_fuses(operator, it) for operator, it in table.items()})
