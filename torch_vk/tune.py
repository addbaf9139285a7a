"""`python -m torch_vk tune`: runs a workload of each common class of shapes, and times its candidates."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import torch
import torch.nn.functional as F
from tqdm import tqdm

from torch_vk import _C, vk

Workload = tuple[str, Callable[[], object]]

# Rows, depth and columns: products that fill a device, that do not, and those of a language model's decoding.
PRODUCT_SHAPES = [(2048, 1024, 2048), (512, 2048, 512), *((2**i, 4096, 4096) for i in range(7))]


def data(dtype: torch.dtype, *shape: int) -> torch.Tensor:
    return torch.randn(shape, dtype=dtype, device="vk")


def with_gradients(function: Callable[..., torch.Tensor], *inputs: torch.Tensor) -> None:
    result = function(*(tensor.requires_grad_() for tensor in inputs))
    result.backward(torch.randn_like(result))


def linear(dtype: torch.dtype, rows: int, depth: int, columns: int) -> None:
    with_gradients(F.linear, data(dtype, rows, depth), data(dtype, columns, depth))


def convolution(dtype: torch.dtype, window: int, layout: torch.memory_format) -> None:
    tensors = data(dtype, 32, 128, 28, 28), data(dtype, 128, 128, window, window)
    with_gradients(partial(F.conv2d, padding=window // 2), *(x.to(memory_format=layout) for x in tensors))


def attention(dtype: torch.dtype, width: int, causal: bool, key_heads: int) -> None:
    attend = partial(F.scaled_dot_product_attention, is_causal=causal, enable_gqa=True)
    with_gradients(attend, *(data(dtype, 2, heads, 1024, width) for heads in (8, key_heads, key_heads)))


def workloads() -> Iterator[Workload]:
    for dtype in torch.float32, torch.float16, torch.bfloat16:
        for shape in PRODUCT_SHAPES:
            yield f"{dtype} linear", partial(linear, dtype, *shape)
        for window, layout in product((1, 3), (torch.contiguous_format, torch.channels_last)):
            yield f"{dtype} convolution", partial(convolution, dtype, window, layout)
        for width, (causal, key_heads) in product((64, 128), [(False, 8), (True, 8), (True, 2)]):
            yield f"{dtype} attention", partial(attention, dtype, width, causal, key_heads)
    for shape in PRODUCT_SHAPES[:2]:
        yield "torch.float64 linear", partial(linear, torch.float64, *shape)


def tune_current_device() -> str:
    name = vk.get_device_name()
    if vk.get_device_capability()["plan"] != "gpu":
        return f"{name} runs a software renderer's kernels, which have nothing to tune."
    with tqdm(list(workloads()), desc=name, unit="workload") as progress:
        for label, run in progress:
            progress.set_postfix_str(label.removeprefix("torch."))
            run()
            vk.synchronize()
    gains = [seconds[0] / min(seconds) for _, seconds in _C.take_timings() if min(seconds) > 0]
    if not gains:
        return f"{name} gives no timestamps, so it keeps the default kernels."
    return f"{name}: timed {len(gains)} kernels. The best gain over a default is {max(gains):.2f} times."


def main() -> int:
    if not vk.is_available():
        print("There is no Vulkan device to tune. `python -m torch_vk` says why.", file=sys.stderr)
        return 1
    _C.tune_in_full()
    for index in range(vk.device_count()):
        with vk.device(index):
            print(tune_current_device())
    return 0
