"""Names the cause and the remedy where being PyTorch's accelerator breaks another device's backward pass."""

import os
from typing import Any

import torch

from torch_vk._patches.patching import Function, wrap

# By some words of PyTorch's own message.
EXPLANATIONS = {
    "fork-based multiprocessing": "A process that was forked after a backward pass cannot run one. With an "
    "accelerator, which `import torch_vk` adds, that pass starts threads that a fork loses, even for CPU "
    "tensors. Use the 'spawn' start method of multiprocessing, or fork before the first backward pass.",
    "opt_ready_stream && opt_parent_stream": "A backward pass cannot run on CUDA, MPS or XPU after `import "
    "torch_vk`. PyTorch serves one accelerator in a process, and the import makes that 'vk'. Train on the "
    "other device in a process that does not import torch_vk.",
}


def explain() -> None:
    @wrap(torch.autograd, "_engine_run_backward")
    def run_backward(original: Function, *args: Any, **kwargs: Any) -> Any:
        try:
            return original(*args, **kwargs)
        except RuntimeError as error:
            for words, explanation in EXPLANATIONS.items():
                if words in str(error):
                    raise RuntimeError(explanation) from error
            raise


def install() -> None:
    if torch.backends.cuda.is_built() or torch.backends.mps.is_built() or torch._C._has_xpu:
        explain()
    elif hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=explain)
