"""Single kernels, beside ggml's in the same estimate."""

import math
from collections.abc import Callable
from functools import partial

import torch.nn.functional as F
from torch import nn

from audit import ggml
from audit.ggml import FLOAT16
from audit.models import quantized, triton_kernels
from audit.models.architectures import Attention, Call
from audit.models.workloads import Workload

_convolve = partial(F.conv2d, padding=1)
_PAIRS: dict[str, tuple[Callable[[], nn.Module], Callable[[], ggml.Work]]] = {
    "Product, 4096 a side": (
        partial(Call, F.linear, (4096, 4096), (4096, 4096)),
        partial(ggml.linear, FLOAT16, FLOAT16, 4096, 4096),
    ),
    "Attention, 24 heads of 128, 4096 tokens": (
        partial(Attention, 1, 4096, 24, 128, causal=False),
        partial(ggml.attention, 24, 4096, 128),
    ),
    "Convolution, 256 channels, 256 x 256": (
        partial(Call, _convolve, (1, 256, 256, 256), (256, 256, 3, 3)),
        partial(ggml.convolution, 256, 256),
    ),
}

# One without a target must take no longer than ggml's.
OURS = [Workload(name, math.inf, 150, build) for name, (build, _) in _PAIRS.items()]
OURS += quantized.OURS + triton_kernels.OURS
THEIRS = {name: build for name, (_, build) in _PAIRS.items()} | quantized.THEIRS
