"""Softmax, and layer, RMS, group, batch and weight norm."""

import math

import pytest
import torch
import torch.nn.functional as F
from support import assert_as_accurate, assert_same, check, launches_of, sample

LONG = 20_000  # such rows are cut into stages

# Each takes an input of shape [N, 6, L], a weight and a bias.
NORMS = {
    "layer": lambda x, w, b: F.layer_norm(x.mT, (6,), w, b),
    "whole_sample": lambda x, w, b: F.layer_norm(x, x.shape[1:]),
    "rms": lambda x, w, b: F.rms_norm(x.mT, (6,), w),
    "group": lambda x, w, b: F.group_norm(x, 2, w, b),
    "batch": lambda x, w, b: F.batch_norm(x, None, None, w, b, training=True),
    "instance": lambda x, w, b: F.instance_norm(x, None, None, w, b),
}


def parameters(dtype=torch.float32):
    return sample(6, dtype=dtype, seed=1), sample(6, dtype=dtype, seed=2)


@pytest.mark.parametrize("name", NORMS)
@pytest.mark.parametrize("dtype", [torch.float32, pytest.param(torch.float64, marks=pytest.mark.slow)])
def test_values_and_gradients(name, dtype):
    check(NORMS[name], sample(3, 6, 7, dtype=dtype), *parameters(dtype), grad=True)


@pytest.mark.parametrize("length", [50, pytest.param(LONG, marks=pytest.mark.slow)])
def test_every_work_split(length, every_plan):
    x = sample(2, 6, length)
    check(NORMS["group"], x, *parameters(), grad=True, rtol=1e-4, atol=1e-5 * math.sqrt(length))


@pytest.mark.parametrize("length", [40, LONG])
@pytest.mark.parametrize("name", ["whole_sample", "batch"])
def test_large_offset_costs_no_more_than_the_rounding_of_the_mean(name, length):
    x = sample(2, 6, length) + 1e4
    exact = NORMS[name](x.double(), None, None).float()
    assert_same(NORMS[name](x.to("vk"), None, None), exact, rtol=0, atol=6e-4)


def test_constant_rows_become_zero():
    x = (sample(50, 1) * 1000).expand(50, 77).to("vk")
    assert not F.layer_norm(x, (77,)).cpu().any()


@pytest.mark.core
@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_batch_norm_running_statistics_and_layout(training, layout):
    def norm(x, weight, bias):
        mean, variance = (t.to(x.device) for t in (sample(6), sample(6).abs() + 0.1))
        y = F.batch_norm(x, mean, variance, weight, bias, training, momentum=0.3)
        return y, mean, variance, y.stride()

    check(norm, sample(3, 6, 4, 5).contiguous(memory_format=layout), *parameters(), grad=True)


@pytest.mark.parametrize("name", ["_batch_norm_with_update", "_batch_norm_no_update"])
def test_batch_norm_as_tracing_calls_it(name):
    weight, bias = parameters()
    check(getattr(torch.ops.aten, name), sample(3, 6, 7), weight, bias, bias, weight.abs(), 0.1, 1e-5)


def test_batch_norm_of_a_constant_without_eps():
    check(torch.native_batch_norm, torch.ones(3, 2), None, None, None, None, True, 0.1, 0.0)


def test_batch_norm_update_stats():
    check(lambda *args: torch.batch_norm_update_stats(*args, 0.25), sample(2, 6, LONG), *parameters())


@pytest.mark.parametrize("name", ["layer", "group", "batch"])
def test_half_input_with_float32_parameters(name):
    check(NORMS[name], sample(3, 6, 7, dtype=torch.bfloat16), *parameters(), grad=True, rtol=2e-2, atol=5e-2)


def test_other_mixed_dtypes_raise():
    with pytest.raises(RuntimeError, match="mixed dtype"):
        NORMS["batch"](sample(3, 6, 7).to("vk"), *(p.to("vk") for p in parameters(torch.float64)))


@pytest.mark.parametrize("name", ["layer", "rms", "group"])
def test_empty_batch_gives_zero_gradients(name):
    check(NORMS[name], sample(0, 6, 7), *parameters(), grad=True)


@pytest.mark.parametrize(("dim", "shape"), [(0, (4, 1, 1)), (2, (1, 1, 5))])
def test_weight_norm(dim, shape):
    check(lambda v, g: torch._weight_norm(v, g, dim), sample(4, 3, 5), sample(*shape), grad=True)


def test_safe_softmax_of_a_hidden_row_is_zero():
    x = torch.tensor([[0.5, -math.inf, 2.0], [-math.inf] * 3, [math.nan, 1.0, -math.inf]])
    check(lambda x: torch._safe_softmax(x, 1), x)


@pytest.mark.parametrize(("mask_type", "shape"), [(0, (4, 4)), (1, (2, 4)), (2, (2, 3, 4, 4))])
def test_masked_softmax(mask_type, shape):
    mask = sample(*shape) > 0
    check(
        lambda x, mask: torch._masked_softmax(x, mask, 3, mask_type),
        sample(2, 3, 4, 4),
        mask,
        grad=mask_type == 2,
    )


@pytest.mark.parametrize("name", ["layer", "rms"])
def test_one_launch(name):
    assert launches_of(NORMS[name], sample(3, 6, 7), *parameters()) == 1


ROW_WISE = {
    "softmax": lambda x: x.softmax(1),
    "layer": lambda x: F.layer_norm(x, x.shape[1:]),
    "rms": lambda x: F.rms_norm(x, x.shape[1:], eps=1e-6),
}


@pytest.mark.parametrize("name", ROW_WISE)
@pytest.mark.parametrize(
    ("length", "dtype"),
    [(1000, torch.float32)]
    + [
        pytest.param(*case, marks=pytest.mark.slow)
        for case in [(577, torch.float32), (4096, torch.bfloat16), (12_000, torch.float32)]
    ],
)
def test_rows_that_stay_in_registers_and_longer_ones(gpu_plan, name, length, dtype):
    assert_as_accurate(ROW_WISE[name], sample(9, length, dtype=dtype), grad=True)


def test_softmax_is_one_launch():
    assert launches_of(lambda x: x.softmax(0), sample(10_000, 3)) == 1


@pytest.mark.slow
@pytest.mark.parametrize("softmax", [torch.softmax, torch.log_softmax, torch._safe_softmax])
def test_softmax_of_a_very_long_row(softmax):
    def scaled(x):
        y = softmax(x if x.device.type == "vk" else x.double(), 0)
        return (y if softmax is torch.log_softmax else y * len(x)).float()

    check(scaled, sample(2**20 + 3), grad=True, rtol=1e-5, atol=1e-4)


def test_weight_norm_of_one_long_row(both_plans):
    check(
        torch._weight_norm,
        sample(1, 100_000, dtype=torch.float64),
        sample(1, 1, dtype=torch.float64),
        grad=True,
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=["float32", "bfloat16"])
def test_batch_norm_goes_by_stages_across_channels_that_lie_last(configure, dtype):
    configure(PLAN="gpu", as_if_large=True)
    x = sample(20, 12, 5, 3, dtype=dtype).contiguous(memory_format=torch.channels_last)
    x[:2] += 8  # all that a rough mean sees
    weight, bias = sample(12, dtype=dtype, seed=1), sample(12, dtype=dtype, seed=2)
    assert_as_accurate(
        lambda *tensors: F.batch_norm(tensors[0], None, None, *tensors[1:], True),
        x,
        weight,
        bias,
        grad=True,
        least=1e-6,
    )
    x[-1, 0, 0, 0], x[-1, 1, 0, 0] = torch.inf, torch.nan
    check(lambda x: F.batch_norm(x, None, None, training=True).isnan(), x)
