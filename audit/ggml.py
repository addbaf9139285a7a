"""Calls Debian's build of ggml, whose Vulkan kernels are a yardstick. It loads only under `audit/on`."""

import ctypes
import functools
import os
from collections.abc import Callable
from ctypes import c_bool, c_float, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

Work = Callable[[], object]

FLOAT32, FLOAT16 = 0, 1
FLOAT32_SUMS = 10


class _ContextParameters(ctypes.Structure):
    _fields_ = [("size", c_size_t), ("memory", c_void_p), ("no_data", c_bool)]


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("libggml.so.0")


def _call(name: str, *arguments: object) -> c_void_p:
    function = getattr(_library(), f"ggml_{name}")
    function.restype = c_void_p
    return c_void_p(function(*arguments))


@functools.cache
def _backend() -> c_void_p:
    module = Path(os.environ["DRY_RUN_LIBRARIES"], "ggml/backends0/libggml-vulkan.so")
    device = _call("backend_reg_dev_get", _call("backend_load", bytes(module)), c_size_t(0))
    return _call("backend_dev_init", device, None)


def _context() -> c_void_p:
    return _call("init", _ContextParameters(1 << 24, None, True))


def _tensor(context: c_void_p, dtype: int, *sizes: int) -> c_void_p:
    """The first size is the fastest."""
    return _call("new_tensor", context, c_int(dtype), c_int(len(sizes)), (c_int64 * len(sizes))(*sizes))


def _computing(context: c_void_p, result: c_void_p) -> Work:
    _call("prec_set_acc", result, c_int(FLOAT32_SUMS))  # as torch-vk sums
    graph = _call("new_graph", context)
    _call("build_forward_expand", graph, result)
    _call("backend_alloc_ctx_tensors", context, _backend())
    return lambda: _call("backend_graph_compute", _backend(), graph)


def linear(input_dtype: int, weight_dtype: int, rows: int, side: int, lines: int = 0) -> Work:
    context = _context()
    weights, inputs = (
        _tensor(context, weight_dtype, side, lines or side),
        _tensor(context, input_dtype, side, rows),
    )
    return _computing(context, _call("mul_mat", context, weights, inputs))


def attention(heads: int, length: int, width: int) -> Work:
    context = _context()
    inputs = [_tensor(context, dtype, width, length, heads, 1) for dtype in (FLOAT32, FLOAT16, FLOAT16)]
    scale_bias_and_cap = map(c_float, (width**-0.5, 0, 0))
    return _computing(context, _call("flash_attn_ext", context, *inputs, None, *scale_bias_and_cap))


def convolution(channels: int, side: int) -> Work:
    """A window of 3 x 3, in float16. Its images can only be float32."""
    context = _context()
    inputs = (
        _tensor(context, FLOAT16, 3, 3, channels, channels),
        _tensor(context, FLOAT32, side, side, channels, 1),
    )
    strides_paddings_and_dilations = [c_int(1)] * 6
    return _computing(context, _call("conv_2d_direct", context, *inputs, *strides_paddings_and_dilations))


# What the limits in figures.py refer to.
YARDSTICKS: dict[str, Callable[[], Work]] = {
    "matrix-vector": functools.partial(linear, FLOAT32, FLOAT16, 1, 4096),
}
