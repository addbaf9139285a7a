"""Time over ggml's Vulkan kernels, both on one lavapipe in one process, with the plan that a GPU gets.

A software renderer's time follows the count of instructions, not a GPU's time. No result is checked.
"""

import os
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F

import torch_vk  # noqa: F401
from audit import ggml
from audit.ggml import FLOAT16, FLOAT32, Work

RUNS = 7


def ours(function: Callable[..., object], dtype: torch.dtype, *shapes: tuple[int, ...]) -> Work:
    return partial(function, *(torch.randn(shape, device="vk").to(dtype) for shape in shapes))


def pairs() -> dict[str, tuple[Work, Work]]:
    square, heads = (512, 512), (1, 4, 512, 64)
    return {
        "matmul float32": (
            ours(F.linear, torch.float32, square, square),
            ggml.linear(FLOAT32, FLOAT32, *square),
        ),
        "matmul float16": (
            ours(F.linear, torch.float16, square, square),
            ggml.linear(FLOAT16, FLOAT16, *square),
        ),
        "one token float16": (
            ours(F.linear, torch.float16, (1, 2048), (2048, 2048)),
            ggml.linear(FLOAT32, FLOAT16, 1, 2048),
        ),
        "attention float16": (
            ours(F.scaled_dot_product_attention, torch.float16, heads, heads, heads),
            ggml.attention(*heads[1:]),
        ),
    }


def seconds(work: Work) -> float:
    start = time.perf_counter()
    work()
    torch.vk.synchronize()
    return time.perf_counter() - start


def main() -> int:
    os.environ["TORCH_VK_PLAN"] = "gpu"
    rows = pairs()
    print("| Work | torch-vk, ms | ggml, ms | Time over ggml's |\n|---|--:|--:|--:|")
    slower = False
    for name, pair in rows.items():
        # In turns, so that a busy machine slows both alike. The first turn compiles.
        turns = [[seconds(work) for work in pair] for _ in range(RUNS + 1)]
        mine, theirs = map(statistics.median, zip(*turns[1:], strict=True))
        print(f"| {name} | {1e3 * mine:.1f} | {1e3 * theirs:.1f} | {mine / theirs:.2f} |", flush=True)
        slower |= mine > theirs
    return slower


if __name__ == "__main__":
    sys.exit(main())
