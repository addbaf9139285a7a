"""The least time in which a GPU could do some work."""

from typing import Any

import torch
import torch.nn.functional as F

from audit.models.gpus import Gpu


class Ideal(torch.overrides.TorchFunctionMode):
    """Adds up the products, convolutions and attention. Each takes the longer of its arithmetic at the GPU's
    peak, and of moving its operands once. All else is free."""

    def __init__(self, gpu: Gpu) -> None:
        super().__init__()
        self.gpu, self.seconds, self.multiply_adds = gpu, 0.0, 0.0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func in (F.linear, F.conv2d):
            terms, operands = result.numel() * args[1][0].numel(), args[:2]
        elif func is F.scaled_dot_product_attention:
            terms, operands = (
                result.numel() * args[1].size(2) * (1 if kwargs.get("is_causal") else 2),
                args[:3],
            )
        else:
            return result
        gpu, size = self.gpu, result.itemsize
        moved = size * sum(it.numel() for it in (*operands, result))
        self.seconds += max(terms / (gpu.peaks[size] * 2 * gpu.units * gpu.hertz), moved / gpu.bandwidth)
        self.multiply_adds += terms / (4 if func is F.conv2d else 1)  # leaves room for Winograd's method
        return result
