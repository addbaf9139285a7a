"""torchvision's operators have kernels and autocast rules only for the devices that it lists."""

import functools
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from torch_vk._patches.imports import when_imported
from torch_vk._patches.patching import Function
from torch_vk.integrations import _detection

_OPERATORS = ("nms", "roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool", "deform_conv2d")
_libraries: list[torch.library.Library] = []  # a library's kernels go with it


def _cast(values: Any, dtype: torch.dtype) -> Any:
    def cast(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(dtype) if tensor.is_floating_point() and tensor.dtype != torch.float64 else tensor

    return tree_map_only(torch.Tensor, cast, values)


def _in_float32(operator: Function, *args: Any) -> Any:
    with torch.autocast("vk", enabled=False):
        return _cast(operator(*_cast(args, torch.float32)), args[0].dtype)


@when_imported("torchvision")
def register_operators(torchvision: Any) -> None:
    library = torch.library.Library("torchvision", "IMPL")
    _libraries.append(library)
    for name in _OPERATORS:
        operator = getattr(torch.ops.torchvision, name).default
        if not operator.has_kernel_for_dispatch_key(torch._C.DispatchKey.AutocastPrivateUse1):
            library.impl(name, functools.partial(_in_float32, operator), "AutocastPrivateUse1")
        if hasattr(_detection, name):
            # Autograd then records the parts. Inference mode skips that key.
            for key in ("AutogradPrivateUse1", "PrivateUse1"):
                library.impl(name, getattr(_detection, name), key)
