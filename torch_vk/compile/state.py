"""Tells the hooks in PyTorch whether the graph at hand is being compiled for "vk", and how."""

from contextvars import ContextVar
from typing import NamedTuple

import torch


class Options(NamedTuple):
    replays: bool
    plans_for_gpu: bool


current_options: ContextVar[Options | None] = ContextVar("current_options", default=None)


def is_compiling() -> bool:
    """Dynamo must see the backend's layouts. Export and function transforms need plain operators."""
    compiles = current_options.get() is not None or torch._guards.CompileContext.try_get() is not None
    transforms = torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0
    return compiles and not transforms and not torch.compiler.is_exporting()
