"""Convolutions, by the matrix product and by the direct kernel."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from support import assert_as_accurate, check, launches_of, sample, whole

CLOSE = {"rtol": 1e-4, "atol": 1e-4}
UNEVEN = {"stride": (2, 3), "padding": (1, 2)}


def check_layer(function, x, weight, channels, **options):
    check(partial(function, **options), x, weight, sample(channels, seed=2), grad=True, **CLOSE)


@pytest.mark.core
@pytest.mark.parametrize(
    "options", [{}, UNEVEN, {"dilation": (2, 1), "stride": 2}, {"groups": 2, "stride": (4, 1)}], ids=str
)
def test_plain(options):
    weight = sample(6, 6 // options.get("groups", 1), 3, 2, seed=1)
    check_layer(F.conv2d, sample(2, 6, 9, 8), weight, 6, **options)


@pytest.mark.parametrize("groups", [1, 2, 6])
@pytest.mark.parametrize(
    "options",
    [{**UNEVEN, "output_padding": (1, 2)}, {"dilation": 3, "stride": 2, "output_padding": 2}],
    ids=str,
)
def test_transposed(options, groups):
    weight = sample(6, 6 // groups, 3, 2, seed=1)
    check_layer(F.conv_transpose2d, sample(2, 6, 4, 5), weight, 6, groups=groups, **options)


@pytest.mark.core
def test_depthwise_with_a_multiplier():
    check_layer(F.conv2d, sample(2, 4, 9, 8), sample(8, 1, 3, 3), 8, groups=4, dilation=(1, 2), **UNEVEN)


def test_stride_longer_than_the_image():
    check_layer(F.conv2d, sample(2, 6, 5, 4), sample(6, 6, 3, 2), 6, stride=(9, 50), padding=1)


def test_one_dim():
    check_layer(F.conv1d, sample(2, 6, 11), sample(4, 6, 3), 4, stride=2, padding=3)


@pytest.mark.slow
@pytest.mark.parametrize("groups", [1, 4])
def test_three_dims(groups):
    check_layer(
        F.conv3d,
        sample(2, 4, 5, 6, 7),
        sample(4, 4 // groups, 2, 3, 2),
        4,
        stride=(1, 2, 3),
        padding=1,
        groups=groups,
    )


@pytest.mark.slow
@pytest.mark.parametrize("groups", [1, 12])
def test_many_tiles_and_long_sums(every_plan, groups):
    x, weight = sample(3, 12, 31, 29), sample(36, 12 // groups, 3, 3) / 8
    check(partial(F.conv2d, padding=1, groups=groups), x, weight, grad=True, rtol=1e-4, atol=1e-3)


LAST = torch.channels_last
# Input channels, output channels, window, and the options.
LAYERS = {
    "3 x 3": (16, 24, 3, {"padding": 1}),
    "1 x 1": (16, 24, 1, {}),
    "strided": (16, 24, 3, {"stride": 2, "padding": 1}),
    "dilated groups": (16, 32, 2, {"dilation": (2, 3), "stride": (3, 2), "padding": 2, "groups": 2}),
    "depthwise": (8, 8, 3, {"padding": 1, "groups": 8}),
    "strided depthwise": (8, 8, 5, {"stride": (1, 2), "dilation": (2, 1), "padding": 3, "groups": 8}),
}


@pytest.mark.slow
@pytest.mark.core
@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("layout", [torch.contiguous_format, LAST], ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_a_gpus_kernels(gpu_plan, name, layout, dtype):
    inputs, outputs, window, options = LAYERS[name]
    x = whole(2, inputs, 10, 12, dtype=dtype).to(memory_format=layout)
    weight = whole(outputs, inputs // options.get("groups", 1), window, window, dtype=dtype, seed=1)

    def run(*tensors):
        y = F.conv2d(*(tensor.requires_grad_() for tensor in tensors), **options)
        return y, torch.autograd.grad(y, tensors, whole(*y.shape, dtype=dtype, seed=3).to(y.device))

    check(run, x, weight.to(memory_format=layout), whole(outputs, dtype=dtype, seed=2), rtol=0, atol=0)


def test_channels_last_needs_no_copy(gpu_plan):
    tensors = [tensor.to(memory_format=LAST) for tensor in (whole(2, 16, 10, 12), whole(24, 16, 3, 3))]
    assert launches_of(partial(F.conv2d, stride=2, padding=1), *tensors) == 1


@pytest.mark.parametrize("groups", [1, 8])
def test_long_sums_of_one_sign(both_plans, groups):
    def gradient(x, grad):
        return torch.nn.grad.conv2d_weight(x, (8, 8 // groups, 3, 3), grad, groups=groups)

    assert_as_accurate(gradient, torch.full((4, 8, 92, 92), 0.1), torch.ones(4, 8, 90, 90), least=1e-5)


def test_channels_last_is_kept():
    def run(x, weight):
        y = F.conv2d(x, weight, stride=2)
        return y, y.stride(), torch.autograd.grad(y.sum(), x, retain_graph=True)[0].stride()

    x = sample(2, 6, 7, 8).contiguous(memory_format=torch.channels_last)
    check(run, x, sample(4, 6, 3, 3), grad=True, **CLOSE)


@pytest.mark.parametrize("dtype", [torch.uint8, pytest.param(torch.int64, marks=pytest.mark.slow)])
def test_integers_wrap(dtype):
    check(F.conv2d, sample(1, 4, 5, 5, dtype=dtype), sample(3, 4, 2, 2, dtype=dtype), exact=True)


@pytest.mark.slow
@pytest.mark.parametrize("groups", [1, 4])
def test_doubles(groups):
    x, weight = sample(2, 4, 6, 5, dtype=torch.float64), sample(4, 4 // groups, 3, 2, dtype=torch.float64)
    check(partial(F.conv2d, groups=groups, **UNEVEN), x, weight, grad=True)


@pytest.mark.slow
def test_second_derivatives():
    def penalty(x, weight):
        (slope,) = torch.autograd.grad(F.conv2d(x, weight, stride=2).square().sum(), x, create_graph=True)
        return slope

    check(penalty, sample(2, 3, 7, 6), sample(4, 3, 3, 3) / 4, grad=True, **CLOSE)


def test_bad_arguments_raise():
    x, weight = torch.ones(1, 2, 4, 4, device="vk"), torch.ones(2, 2, 3, 3, device="vk")
    with pytest.raises(RuntimeError, match="should be the same"):
        F.conv2d(x, weight.double())
    with pytest.raises(RuntimeError, match="output padding must be smaller"):
        F.conv_transpose2d(x, weight, output_padding=1)
    with pytest.raises(RuntimeError, match="expected a gradient of shape"):
        torch.nn.grad.conv2d_input(x.shape, weight, x)


@pytest.mark.parametrize(("stride", "dilation"), [(40, 1), (6, 4), (3, 7), (5, 5)])
def test_a_thin_transposed_convolution_visits_the_windows_on_each_element(every_plan, stride, dilation):
    def convolve(x, weight):
        return F.conv_transpose2d(x, weight, None, (2, stride), (1, 9), (1, 2), 2, (1, dilation))

    check(
        convolve, sample(2, 4, 3, 5, dtype=torch.float64), sample(4, 2, 3, 90, dtype=torch.float64), grad=True
    )
