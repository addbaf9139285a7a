"""What joins a product's or a convolution's kernel."""

import pytest
import torch
import torch.nn.functional as F
from compiling import check_compiled
from support import assert_same, extra_memory, kernels_of, sample, slow_but, whole

pytestmark = pytest.mark.once
slow = pytest.mark.slow
F16, BF16, F32, F64 = torch.float16, torch.bfloat16, torch.float32, torch.float64
I8, F8 = torch.int8, torch.float8_e4m3fn


def gated(x, weight, bias, gate, residual):
    return (F.silu(F.linear(x, weight, bias)) * gate + residual).float()


def gated_arguments(rows, depth, columns, dtype):
    shapes = (2, rows, depth), (columns, depth), (columns,), (2, 1, columns), (2, rows, columns)
    return [whole(*it, dtype=dtype, seed=seed) / 4 for seed, it in enumerate(shapes)]


def fused_kernels(function, *args):
    compiled, moved = torch.compile(function), [it.to("vk") for it in args]
    return [it for it in kernels_of(lambda: compiled(*moved)) if "::fused" in it]


@pytest.mark.parametrize("dtype", [F16, pytest.param(BF16, marks=slow), F32])
@pytest.mark.parametrize(
    "shape", [(40, 48, 72), pytest.param((37, 20, 35), marks=slow), (1, 512, 520), (9, 4200, 16)], ids=str
)
def test_bias_activation_gate_residual_and_cast(both_plans, dtype, shape):
    arguments = gated_arguments(*shape, dtype)
    check_compiled(gated, *arguments, exact=True)
    assert not fused_kernels(gated, *arguments)


@pytest.mark.core
def test_float64_and_gradients():
    compiled, eager = check_compiled(gated, *gated_arguments(5, 6, 8, F64), grad=True)
    assert compiled < eager


def test_a_result_that_others_read_is_stored_too(gpu_plan):
    def both(x, weight):
        product = x @ weight
        return product, product.relu(), product.sum(0)

    check_compiled(both, whole(2, 40, 24), whole(2, 24, 32, seed=1))


def test_an_epilogue_that_reads_across_or_elsewhere_runs_alone(gpu_plan):
    def crossed(x, weight, other):
        product = x @ weight
        return product + other.t(), product + product.t(), product.flip(0) * 2

    check_compiled(crossed, whole(48, 20), whole(20, 48, seed=1), whole(48, 48, seed=2), exact=True)


@pytest.mark.parametrize("dtype", [pytest.param(F16, marks=slow), F32])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_convolutions(both_plans, dtype, layout):
    def block(x, weight, bias):
        return F.conv2d(F.conv2d(x, weight, bias, padding=1).relu(), weight, padding=1) + x

    x, weight = (
        whole(2, 8, 8, 6, dtype=dtype).to(memory_format=layout),
        whole(8, 8, 3, 3, dtype=dtype, seed=1) / 8,
    )
    arguments = [it.to("vk") for it in (x, weight, whole(8, dtype=dtype, seed=2))]
    result, expected = torch.compile(block)(*arguments), block(*arguments)
    assert_same(result, expected)
    assert result.stride() == expected.stride()
    assert len(fused_kernels(block, *arguments)) <= (2 if dtype == F16 else 0)  # to channels last and back
    check_compiled(
        block, *(it.cpu() for it in arguments), grad=True, rtol=8 * torch.finfo(dtype).eps, atol=1e-4
    )


def test_a_batch_norm_fuses_as_well_after_a_convolution_as_alone():
    def norm(x):
        return F.batch_norm(x, None, None, training=True).relu()

    def block(x, weight):
        return norm(F.conv2d(x, weight))

    arguments = sample(3, 4, 9, 9), sample(6, 4, 3, 3, seed=1)
    check_compiled(block, *arguments, rtol=1e-5, atol=1e-5)
    trained = [it.requires_grad_() for it in arguments]
    assert fused_kernels(block, *trained) == fused_kernels(norm, F.conv2d(*trained))


@pytest.mark.parametrize("groups", [1, 8], ids=["joined", "alone"])
def test_a_result_takes_no_memory_beside_that_of_its_epilogue(both_plans, groups):
    def block(x, weight, residual):
        result = F.conv2d(x, weight, padding=1, groups=groups)
        return result.relu() + residual, result > 0

    arguments = whole(2, 8, 16, 16), whole(8, 8 // groups, 3, 3, seed=1), whole(2, 8, 16, 16, seed=2).mT
    check_compiled(block, *arguments, exact=True)
    assert extra_memory(torch.compile(block), *(it.to("vk") for it in arguments)) < 2 * arguments[0].nbytes


def test_thin_groups_leave_the_epilogue_its_own_kernel(both_plans):
    check_compiled(
        lambda x, w: F.conv1d(x, w, groups=4).relu(), whole(2, 4, 30), whole(4, 1, 3, seed=1), exact=True
    )


@pytest.mark.parametrize(
    ("narrow", "dtype", "rows"),
    [(I8, F16, 1), (F8, F32, 3), (I8, F32, 20), (F8, F64, 2)]
    + [pytest.param(*it, 40, marks=slow) for it in [(F8, F16), (I8, BF16)]],
    ids=str,
)
@pytest.mark.parametrize("scales_first", slow_but([False, True], True))
def test_a_narrow_weight_is_never_widened(both_plans, narrow, dtype, rows, scales_first):
    def layer(x, weight, scales):
        if scales_first:
            return F.linear(x, weight.to(x.dtype) * scales[:, None], scales)
        return F.linear(x, weight.to(x.dtype)) * scales

    weight = (whole(520, 512) * 3).to(narrow)
    arguments = [it.to("vk") for it in (whole(rows, 512, dtype=dtype), weight, sample(520, dtype=dtype) / 16)]
    compiled = torch.compile(layer)
    expected = layer(*arguments)
    assert_same(
        compiled(*arguments), expected, rtol=torch.finfo(dtype).eps, atol=1e-5 * expected.abs().max().item()
    )
    assert extra_memory(compiled, *arguments) < weight.nbytes
