"""On a device that it does not know, torchaudio's recursive filter launches kernels for each sample."""

from typing import Any

import torch
from torch import Tensor

from torch_vk._patches.imports import when_imported


@when_imported("torchaudio.functional.filtering")
def register_the_filter(module: Any) -> None:
    if not module._IS_TORCHAUDIO_EXT_AVAILABLE:
        return

    @torch.library.register_kernel("torchaudio::_lfilter_core_loop", "vk")
    def filter_recursively(signals: Tensor, weights: Tensor, out: Tensor) -> Tensor:
        torch.ops.torch_vk.filter_recursively(signals, weights, out)
        return out
