"""Every engine's GPU kernels are free of races, divergent barriers and stray accesses, by their own logs."""

import pytest
import torch
import torch.nn.functional as F
from support import sample
from torch import linalg
from torch._higher_order_ops.associative_scan import associative_scan
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.nn.attention.varlen import varlen_attn

from torch_vk.integrations._packed import Packed

pytestmark = pytest.mark.once
F16, BF16, F32, F64 = torch.float16, torch.bfloat16, torch.float32, torch.float64


@pytest.fixture(autouse=True)
def sanitized(configure):
    configure(PLAN="gpu", SANITIZE=1, as_if_large=True)


def data(*shape, dtype=F32):
    return sample(*shape, dtype=dtype).to("vk")


def both_ways(function, *inputs):
    result = function(*(it.requires_grad_() for it in inputs))
    return result, torch.autograd.grad(result, inputs, torch.ones_like(result))


def attend(dtype, queries, keys=45, width=24, **options):
    vectors = [data(1, 2, length, width, dtype=dtype) for length in (queries, keys, keys)]
    return both_ways(lambda *it: F.scaled_dot_product_attention(*it, **options), *vectors)


def convolve(dtype, channels, groups=1, **options):
    image, weight = data(2, channels, 9, 10, dtype=dtype), data(20, channels // groups, 3, 3, dtype=dtype)
    return both_ways(lambda *it: F.conv2d(*it, groups=groups, **options), image, weight)


def definite(side):
    return data(side, side) @ data(side, side).T + torch.eye(side, device="vk")


def compiled_step():
    def step(x, weight):
        return (F.layer_norm(x.t(), [70], weight).softmax(1) * x.t().sin()).sum(0)

    return both_ways(compiled(step), data(70, 37), data(70))


def compiled(function):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True)


def flex(dtype):
    mask = create_block_mask(lambda b, h, q, k: q >= k, None, None, 70, 70, "vk", 32)

    def biased(query, key, value, table):
        return flex_attention(query, key, value, lambda s, b, h, q, k: s + table[q - k], mask)

    return both_ways(compiled(biased), *(data(1, 2, 70, 24, dtype=dtype) for _ in range(3)), data(70))


def packed(dtype):
    starts = torch.tensor([0, 3, 3, 73], dtype=torch.int32, device="vk")
    vectors = (data(73, 2, 24, dtype=dtype) for _ in range(3))
    return both_ways(lambda *it: varlen_attn(*it, starts, starts, 70, 70), *vectors)


def gated_product(dtype):
    gated = compiled(lambda x, weight, gate: (x @ weight).relu() * gate)
    return gated(data(45, 56, dtype=dtype), data(56, 70, dtype=dtype), data(45, 70, dtype=dtype))


def compiled_update():
    def update(weights, grads):
        torch._foreach_add_(weights, torch._foreach_sin(grads))

    compiled(update)(*([data(size) for size in (2, 70, 1500)] for _ in range(2)))


def packed_product(rows, dtype):
    weights = Packed("IQ4_NL", torch.ones(44, 3 * 18, dtype=torch.uint8, device="vk"))
    return weights.linear(data(rows, 96, dtype=dtype))


def experts(dtype):
    ends = torch.tensor([0, 41, 48], dtype=torch.int32, device="vk")
    return both_ways(
        lambda *it: F.grouped_mm(*it, offs=ends), data(48, 24, dtype=dtype), data(3, 24, 40, dtype=dtype)
    )


def fused_optimizer():
    weights = [data(size).requires_grad_() for size in (1, 70, 1500)]
    for weight in weights:
        weight.grad = weight.detach().cos()
    torch.nn.utils.clip_grad_norm_(weights, 1, foreach=True)
    torch.optim.AdamW(weights, fused=True).step()


QUICK = {
    "map": lambda: (
        data(37, 70).t().contiguous(),
        data(1001, dtype=F16)[1:] * 2,
        torch.randn(99, device="vk"),
    ),
    "reduce": lambda: (data(5, 3001).sum(1), data(700, 9).amax(0), data(9001).var()),
    "rows": lambda: both_ways(lambda x: F.layer_norm(x.softmax(1), [333]), data(7, 333)),
    "scan": lambda: (data(3, 2500).cumsum(1), data(300, 5).cummax(0)),
    "sort": lambda: (data(3, 300).sort(), data(5000).sort(), data(2, 900).topk(7)),
    "scatter": lambda: data(9, 5).index_add(0, data(1500, dtype=torch.int64) % 9, data(1500, 5)),
    "compaction": lambda: (data(3001) > 0).nonzero(),
    "lists": fused_optimizer,
    "stencil": lambda: both_ways(lambda x: F.max_pool2d(x, 3, 2), data(2, 3, 11, 12)),
    "thin product": lambda: (
        data(3, 301) @ data(301, 70),
        data(1, 304, dtype=F16) @ data(70, 304, dtype=F16).T,
    ),
    "tiled product": lambda: data(45, 51) @ data(51, 70),
    "product on units": lambda: data(45, 136, dtype=F16) @ data(136, 70, dtype=F16),
    "fft": lambda: torch.fft.irfft(torch.fft.rfft(data(3, 360))),
    "fused kernels": compiled_step,
}
SLOW = {
    "ragged and turned factors": lambda: data(51, 45, dtype=F16).T @ data(51, 71, dtype=F16),
    "scaled product": lambda: data(45, 56, dtype=BF16) @ data(70, 56, dtype=BF16).T,
    "int8 product": lambda: torch._int_mm(data(40, 72, dtype=torch.int8), data(72, 48, dtype=torch.int8)),
    "float64 product": lambda: data(35, 41, dtype=F64) @ data(41, 37, dtype=F64),
    "convolution": lambda: convolve(F32, 6, stride=2, padding=1),
    "convolution on units": lambda: convolve(F16, 8, padding=1),
    "depthwise convolution": lambda: convolve(F32, 20, groups=20, padding=1),
    "batch norm": lambda: both_ways(lambda x: F.batch_norm(x, None, None, training=True), data(4, 6, 9, 9)),
    "attention": lambda: attend(F32, 37, is_causal=True),
    "attention on units": lambda: attend(F16, 70),
    "scaled attention on units": lambda: attend(BF16, 70, dropout_p=0.2),
    "decoding": lambda: attend(F16, 1, keys=300),
    "flex attention": lambda: flex(F32),
    "flex attention on units": lambda: flex(F16),
    "packed sequences": lambda: (packed(F32), packed(F16)),
    "fused epilogue": lambda: (gated_product(F32), gated_product(F16)),
    "fused lists": compiled_update,
    "fused scan": lambda: compiled(lambda x: associative_scan(torch.maximum, x, 0))(data(2500, 2)),
    "packed weights": lambda: (packed_product(1, F32), packed_product(40, F16)),
    "groups": lambda: (experts(F32), experts(BF16)),
    "suppression": lambda: torch.ops.torch_vk.unsuppressed(data(70, 4), 0.5),
    "team scratch": lambda: (linalg.inv(data(5, 7, 7)), linalg.cholesky(definite(40))),
    "solve": lambda: (linalg.solve(data(70, 70), data(70, 3)), linalg.ldl_factor(definite(20))),
    "qr": lambda: linalg.qr(data(50, 40)),
    "eigh": lambda: linalg.eigh(definite(40)),
    "svd": lambda: linalg.svd(data(24, 20)),
}
WORKS = QUICK | SLOW


@pytest.mark.parametrize("name", [*QUICK, *(pytest.param(it, marks=pytest.mark.slow) for it in SLOW)])
def test_no_kernel_has_a_hazard(name):
    before = torch.vk.launch_count()
    WORKS[name]()
    assert torch.vk.launch_count() > before


# The barrier between storing a slice and multiplying it comes one earlier where the units do not prefetch.
@pytest.mark.parametrize(
    ("name", "barriers"),
    [("map", [0]), ("tiled product", [2]), pytest.param("product on units", [2, 1], marks=pytest.mark.slow)],
)
def test_a_removed_barrier_is_found(configure, name, barriers):
    with pytest.raises(RuntimeError, match="has a race on"):
        for barrier in barriers:
            configure(skipped_barrier=barrier)
            WORKS[name]()
