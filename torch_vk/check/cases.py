"""The cases, one a line, in groups that each get a process."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import linalg

F16, BF16, F32, F64 = torch.float16, torch.bfloat16, torch.float32, torch.float64
Shape = tuple[int, ...]


@dataclass(frozen=True)
class Case:
    name: str
    dtype: torch.dtype
    function: Callable[..., Any]
    shapes: tuple[Shape, ...]
    gradients: bool


def cases(
    name: str,
    dtypes: list[torch.dtype],
    function: Callable[..., Any],
    *shapes: Shape,
    gradients: bool = False,
) -> list[Case]:
    return [
        Case(f"{str(it).removeprefix('torch.')} {name}", it, function, shapes, gradients) for it in dtypes
    ]


def places(x: torch.Tensor, count: int) -> torch.Tensor:
    return torch.arange(len(x), device=x.device) * 7919 % count


def well_conditioned(x: torch.Tensor) -> torch.Tensor:
    return x / len(x) + x.mT / len(x) + torch.eye(len(x), dtype=x.dtype, device=x.device)


def channels_last(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return F.conv2d(*(it.to(memory_format=torch.channels_last) for it in (x, weight)), stride=2, padding=1)


def adam_step(*tensors: torch.Tensor) -> list[torch.Tensor]:
    weights = [tensor.clone() for tensor in tensors]
    for weight in weights:
        weight.grad = weight.flip(0)
    torch.optim.AdamW(weights, lr=0.1, fused=True).step()
    return weights


def draws_are_uniform(x: torch.Tensor) -> torch.Tensor:
    return (torch.rand_like(x).histc(16, 0, 1) / x.numel() - 1 / 16).abs() < 0.002


attend = partial(F.scaled_dot_product_attention, enable_gqa=True)
FLOATS = [F16, BF16, F32, F64]
INTEGERS = [torch.int8, torch.int32, torch.int64]
LARGE, ROWS, SQUARE = (2049, 2048), (512, 4096), (384, 384)
IMAGES, FILTERS = (4, 64, 28, 28), (64, 64, 3, 3)
QUERIES, KEYS = (1, 4, 520, 64), (1, 2, 520, 64)

GROUPS = {
    "copies": [
        *cases("transpose", [torch.uint8, F16, F32, F64], lambda x: x.t().contiguous(), LARGE),
        *cases("odd slice", [torch.uint8, BF16], lambda x: x[1::2, 3:-2].clone(), LARGE),
        *cases("casts", [F64], lambda x: [x.float().half(), (x * 50).short(), x > 0], LARGE),
        *cases("cat", [F16], lambda x: torch.cat(x.split(50)[::-1]), LARGE),
    ],
    "elementwise": [
        *cases("product", [*FLOATS, *INTEGERS, torch.complex64], torch.mul, LARGE, (2048,)),
        *cases("quotient", [F32, F64], lambda x, y: x / (y.abs() + 1).sqrt(), LARGE, LARGE),
        *cases("functions", [F32, F64], lambda x: [x.exp(), x.abs().log(), x.sin(), x.tanh()], ROWS),
        *cases("masked_fill", [F16], lambda x: x.masked_fill(x > 0, 2), LARGE),
        *cases("fused Adam", [F32], adam_step, ROWS, (7,), (1000, 33)),
        *cases("random numbers", [F32], draws_are_uniform, LARGE),
    ],
    "reductions": [
        *cases("sums", [F16, F32, F64, torch.int64], lambda x: [x.abs().sum(), x.sum(0), x.sum(1)], LARGE),
        *cases("extremes", [F32], lambda x: [x.argmax(), x.amin(0), x.var(1)], LARGE),
        *cases("softmax", FLOATS, partial(torch.softmax, dim=1), ROWS, gradients=True),
        *cases(
            "layer norm", [BF16, F32], lambda x, w: F.layer_norm(x, [4096], w), ROWS, (4096,), gradients=True
        ),
        *cases("cumsum", [F32, torch.int64], lambda x: x.abs().flatten().cumsum(0), LARGE),
    ],
    "indexing": [
        *cases("sort", [F32, F64], lambda x: x.flatten().sort(stable=True), ROWS),
        *cases("topk", [F32], lambda x: x.topk(40).values, (4, 128_256)),
        *cases("gather", [F16], lambda x: x[places(x, 100)], LARGE),
        *cases(
            "index_add",
            [F32, F64, torch.int32],
            lambda x: x[:100].index_add(0, places(x, 100), x),
            (100_000, 16),
        ),
        *cases("masks", [F32], lambda x: [x[x > 1], (x > 2).nonzero()], LARGE),
    ],
    "products": [
        *cases("x @ w.T", FLOATS, F.linear, (520, 1024), (776, 1024)),
        *cases("x.T @ w", [F16, F32], lambda x, w: x.T @ w, (1001, 333), (1001, 512)),
        *cases("long sums", [F32], lambda x, w: x.abs() @ w.abs(), (64, 40_000), (40_000, 64)),
        *cases("few rows", FLOATS, lambda x, w: [x[:1] @ w.T, x @ w], (5, 2048), (2048, 2048)),
        *cases("_int_mm", [torch.int8], torch._int_mm, (256, 512), (512, 256)),
    ],
    "convolutions": [
        *cases("3 x 3", [F16, F32], partial(F.conv2d, padding=1), IMAGES, FILTERS, gradients=True),
        *cases("channels_last", [F16, F32], channels_last, IMAGES, FILTERS, gradients=True),
        *cases("depthwise", [F32], partial(F.conv2d, groups=64), IMAGES, (64, 1, 3, 3), gradients=True),
        *cases("pooling", [F32], lambda x: F.avg_pool2d(F.max_pool2d(x, 3, 2), 2), IMAGES, gradients=True),
    ],
    "attention": [
        *cases(
            "causal", [F16, BF16, F32], partial(attend, is_causal=True), QUERIES, KEYS, KEYS, gradients=True
        ),
        *cases("masked", [F16, F64], attend, QUERIES, KEYS, KEYS, (520, 520)),
        *cases("one query", [F16, F32], attend, (1, 8, 1, 128), (1, 2, 4000, 128), (1, 2, 4000, 128)),
    ],
    "linear algebra": [
        *cases("solve", [F32, F64], lambda a, b: linalg.solve(well_conditioned(a), b), SQUARE, (384, 8)),
        *cases("Cholesky", [F64], lambda a: linalg.cholesky(well_conditioned(a)), SQUARE),
        *cases("QR", [F32], lambda a: linalg.qr(a).R.abs(), (600, 200)),
        *cases("eigenvalues", [F64], linalg.eigvalsh, (200, 200)),
        *cases("singular values", [F32], linalg.svdvals, (200, 150)),
        *cases("small spectra", [F32], lambda a: [linalg.eigvalsh(a), linalg.svdvals(a)], (20_000, 3, 3)),
        *cases("small determinants", [F32], linalg.det, (20_000, 4, 4)),
        *cases(
            "FFT",
            [F32, F64],
            lambda x: [torch.fft.rfft(x), torch.fft.fft(x.flatten()[:100_000])],
            (256, 1024),
        ),
    ],
}
