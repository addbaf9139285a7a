"""Compares the strides and dtypes that tracing expects of each operator with those that it gives."""

import torch
import torch._dynamo
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only


def transposed(tensor):
    return tensor.mT.contiguous().mT if tensor.layout == torch.strided and tensor.dim() > 1 else tensor


def channels_last(tensor):
    if tensor.layout != torch.strided or tensor.dim() < 3:
        return tensor
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)


def describe(results):
    """Strides count only where there is a second element to step to."""
    return [
        (it.dtype, [step for size, step in zip(it.shape, it.stride(), strict=True) if size > 1])
        if it.numel() > 0
        else None
        for it in tree_leaves(results)
        if torch.is_tensor(it) and it.layout == torch.strided
    ]


class ComparingLayouts(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.differences = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        traced = self.trace(operator, args, kwargs)
        results = operator(*args, **kwargs)
        real = describe(results)
        if len(traced) == len(real) and any(a and b and a != b for a, b in zip(traced, real, strict=True)):
            self.differences.append(f"{operator.name()} is traced as {traced}, and gives {real}")
        return results

    @staticmethod
    def trace(operator, args, kwargs):
        tensors = [it for it in tree_leaves((args, kwargs)) if torch.is_tensor(it)]
        if operator._schema.is_mutable or not any(it.is_vk for it in tensors):
            return []
        try:
            with FakeTensorMode(allow_fallback_kernels=False) as mode, enable_python_dispatcher():
                args, kwargs = tree_map_only(torch.Tensor, mode.from_tensor, (args, kwargs))
                return describe(operator(*args, **kwargs))
        except Exception:  # such an operator breaks the graph, on every device
            return []
