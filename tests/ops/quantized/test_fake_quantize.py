"""Quantization-aware training."""

import math

import pytest
import torch
from support import check, sample

slow = pytest.mark.slow
DTYPES = [
    torch.float32,
    *(pytest.param(it, marks=slow) for it in (torch.float64, torch.float16, torch.bfloat16)),
]
SCALES = torch.tensor([0.125, 0.01, 0.3, 0.05])
ZEROS = torch.tensor([0, 3, -7, 1], dtype=torch.int32)


@pytest.mark.parametrize("dtype", DTYPES)
def test_one_scale(dtype):
    x = sample(7, 9, dtype=dtype).T
    x[0, :4] = torch.tensor([math.nan, math.inf, -math.inf, 0.05])
    check(lambda x: torch.fake_quantize_per_tensor_affine(x, 0.1, 3, -8, 7), x, grad=True, exact=True)
    check(torch.fake_quantize_per_tensor_affine, x, SCALES[2:3], ZEROS[1:2], -8, 7, exact=True)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("zeros", [ZEROS, ZEROS + 0.25], ids=["whole", "fractional"])
def test_a_scale_for_each_channel(dtype, zeros):
    def quantize(x):
        return torch.fake_quantize_per_channel_affine(x, SCALES.to(x.device), zeros.to(x.device), 1, -8, 7)

    check(
        quantize,
        sample(3, 4, 5, dtype=dtype),
        grad=True,
        **{"rtol": 1e-7, "atol": 0} if dtype.itemsize == 8 else {},
    )


def test_learnable_scales():
    x, zeros = sample(4, 50), ZEROS + 0.25
    check(torch._fake_quantize_learnable_per_tensor_affine, x, SCALES[:1], zeros[1:2], -8, 7, 0.5, grad=True)
    check(torch._fake_quantize_learnable_per_channel_affine, x, SCALES, zeros, 0, -8, 7, 0.5, grad=True)


@pytest.mark.parametrize(
    ("by_channel", "symmetric"), [(False, False), (True, True), pytest.param(True, False, marks=slow)]
)
@pytest.mark.parametrize("levels", [(0, 255), (-128, 127)])
def test_the_fused_observer(by_channel, symmetric, levels):
    x = sample(6, 3, 4)
    x[1], x[2], x[3], x[4], x[5] = x[1].abs(), -x[2].abs(), 0, x[4] * 1e-4, x[5].sign()

    def train(x):
        low, high = (
            torch.tensor([] if by_channel else end, device=x.device) for end in (math.inf, -math.inf)
        )
        scale, zero = x.new_ones(1), x.new_zeros(1, dtype=torch.int32)
        seen = []
        for step, switches in enumerate([(1, 1), (1, 0), (1, 1), (0, 1)]):
            on = torch.tensor(switches, device=x.device).split(1)
            state = low, high, scale, zero
            y = torch.fused_moving_avg_obs_fake_quant(
                x * 2**step, *on, *state, 0.25, *levels, 0, by_channel, symmetric
            )
            seen += [y, *(each.clone() for each in state)]
        return seen

    check(train, x, grad=True)
