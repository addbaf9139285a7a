"""Kernels as Triton's users write them, each beside our own for the same work."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

from audit.models.gpus import GPUS
from audit.models.ideal import Ideal
from audit.models.workloads import Workload
from audit.works import F16, F32, Work, empty

SIDE, BLOCK, TILE, STEP = 4096, 1024, 128, 32


@triton.jit
def add(x: tl.tensor, y: tl.tensor, out: tl.tensor, size: tl.tensor, BLOCK: tl.constexpr) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, at < size) + tl.load(y + at, at < size), at < size)


@triton.jit
def softmax(x: tl.tensor, out: tl.tensor, size: tl.tensor, BLOCK: tl.constexpr) -> None:
    start, at = tl.program_id(0) * size, tl.arange(0, BLOCK)
    row = tl.load(x + start + at, at < size, -float("inf")).to(tl.float32)
    weights = tl.exp(row - tl.max(row))
    tl.store(out + start + at, weights / tl.sum(weights), at < size)


@triton.jit
def rms_norm(x: tl.tensor, weight: tl.tensor, out: tl.tensor, size: tl.tensor, BLOCK: tl.constexpr) -> None:
    start, at = tl.program_id(0) * size, tl.arange(0, BLOCK)
    row = tl.load(x + start + at, at < size, 0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(row * row) / size + 1e-6)
    tl.store(out + start + at, row * scale * tl.load(weight + at, at < size), at < size)


@triton.jit
def product(
    a: tl.tensor, b: tl.tensor, out: tl.tensor, size: tl.tensor, TILE: tl.constexpr, STEP: tl.constexpr
) -> None:
    i = tl.program_id(1) * TILE + tl.arange(0, TILE)[:, None]
    j = tl.program_id(0) * TILE + tl.arange(0, TILE)[None, :]
    k = tl.arange(0, STEP)
    left, right = a + i * size + k[None, :], b + k[:, None] * size + j
    sums = tl.zeros((TILE, TILE), tl.float32)
    for done in range(0, size, STEP):
        rows = tl.load(left, (i < size) & (k[None, :] < size - done), 0)
        sums = tl.dot(rows, tl.load(right, (j < size) & (k[:, None] < size - done), 0), sums)
        left += STEP
        right += STEP * size
    tl.store(out + i * size + j, sums, (i < size) & (j < size))


def _works(kind: str, x: torch.Tensor, y: torch.Tensor, out: torch.Tensor) -> tuple[Work, Work]:
    """Ours, and Triton's."""
    tiles = SIDE // TILE
    return {
        "Vector add": (lambda: x + y, lambda: add[(x.numel() // BLOCK,)](x, y, out, x.numel(), BLOCK)),
        "Softmax": (lambda: x.softmax(1), lambda: softmax[(SIDE,)](x, out, SIDE, SIDE)),
        "RMS norm": (
            lambda: F.rms_norm(x, [SIDE], y[0], 1e-6),
            lambda: rms_norm[(SIDE,)](x, y, out, SIDE, SIDE),
        ),
        "Product": (lambda: x @ y, lambda: product[tiles, tiles](x, y, out, SIDE, TILE, STEP)),
    }[kind]


@dataclass(frozen=True)
class UserKernel(Workload):
    kind: str = ""

    def prepare(self) -> tuple[Work, Ideal]:
        tensors = [empty(SIDE, SIDE, dtype=self.dtype) for _ in range(3)]
        ideal = Ideal(gpu := GPUS[self.gpu])
        ideal.multiply_adds = SIDE**3 if self.kind == "Product" else 0
        moving = tensors[0].nbytes * (2 if self.kind in ("Softmax", "RMS norm") else 3) / gpu.bandwidth
        ideal.seconds = max(moving, ideal.multiply_adds / (gpu.peaks[2] * 2 * gpu.units * gpu.hertz))
        return _works(self.kind, *tensors)[bool(self.yardstick)], ideal


def _pair(kind: str, dtype: torch.dtype, target: float) -> list[Any]:
    name = f"{kind}, {str(dtype).removeprefix('torch.')}"
    workload = partial(UserKernel, megabytes=300, build=torch.nn.Module, dtype=dtype, kind=kind)
    return [workload(name, 1.5), workload(f"{name}, in Triton", target, yardstick=name)]


OURS = [
    it
    for kind in ("Vector add", "Softmax", "RMS norm")
    for dtype in (F32, F16)
    for it in _pair(kind, dtype, 1.2)
]
OURS += _pair("Product", F16, 2.5)
