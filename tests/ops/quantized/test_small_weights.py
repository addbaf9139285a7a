"""Products with int8, int4 and float8 factors."""

from functools import partial

import pytest
import torch
from support import assert_same, check, launches_of, sample, whole

F16, BF16, F32, F64 = torch.float16, torch.bfloat16, torch.float32, torch.float64
slow = pytest.mark.slow


def test_int8_weights(both_plans):
    operands = whole(3, 64), whole(16, 64, dtype=torch.int8), sample(16)
    check(torch._weight_int8pack_mm, *operands)
    assert launches_of(torch._weight_int8pack_mm, *operands) == 1


def int4_weights(columns, depth, group, dtype):
    """The packed weights and their scales and zeros on the device, and what they stand for."""
    codes = sample(columns, depth, dtype=torch.int64, seed=1).remainder(16)
    pairs = whole(depth // group, columns, 2, dtype=dtype, seed=2) / 4
    scales, zeros = pairs.double().repeat_interleave(group, 0).unbind(2)
    paired = (codes[:, ::2] << 4 | codes[:, 1::2]).byte().to("vk")
    return torch._convert_weight_to_int4pack(paired, 4), pairs.to("vk"), (codes.T - 8) * scales + zeros


@pytest.mark.parametrize(
    ("dtype", "rows", "depth", "columns", "group"),
    [
        (BF16, 1, 1056, 131, 32),
        (F16, 40, 96, 72, 32),
        (F32, 3, 128, 8, 64),
        pytest.param(F32, 5, 512, 200, 256, marks=slow),
        pytest.param(F32, 70, 160, 44, 32, marks=slow),
        pytest.param(BF16, 40, 256, 136, 128, marks=slow),
        pytest.param(F16, 2, 8192, 24, 128, marks=slow),
        pytest.param(F16, 3000, 64, 3, 32, marks=slow),
        pytest.param(F64, 2, 256, 300, 64, marks=slow),
        pytest.param(F64, 128, 128, 128, 64, marks=slow),
        (F32, 0, 32, 8, 32),
        (F32, 2, 0, 8, 32),
    ],
)
def test_int4_weights(both_plans, dtype, rows, depth, columns, group):
    x = whole(rows, depth, dtype=dtype)
    packed, pairs, weights = int4_weights(columns, depth, group, dtype)
    assert_same(torch._weight_int4pack_mm(x.to("vk"), packed, group, pairs), (x.double() @ weights).to(dtype))


def test_int4_weights_take_strided_operands():
    x = whole(64, 3).T
    packed, pairs, weights = int4_weights(16, 64, 32, F32)
    strided = pairs.permute(2, 1, 0).contiguous().permute(2, 1, 0)
    assert_same(torch._weight_int4pack_mm(x.to("vk"), packed, 32, strided), x @ weights.float())


@pytest.mark.once
def test_int4_weights_have_the_shape_that_tracing_expects_and_the_documented_order():
    codes = torch.tensor([0x01, 0x23, 0x89, 0xEF], dtype=torch.uint8).repeat(16, 16)
    packed = torch._convert_weight_to_int4pack(codes.to("vk"), 2)
    assert packed.shape == (2, 4, 32, 1)
    assert packed.unique().tolist() == [0x7610BA98]


@pytest.mark.once
def test_int4_weights_that_do_not_fit_are_refused():
    packed, pairs, _ = int4_weights(16, 64, 32, F32)
    x = torch.ones(2, 64, device="vk")
    for arguments, message in [
        ((x, packed, 48, pairs), "qGroupSize"),
        ((x, packed, 64, pairs), "do not fit"),
        ((x, packed[:1], 32, pairs), "do not fit"),
        ((x, packed.flatten(), 32, pairs), "expected weights from"),
        ((x.half(), packed, 32, pairs), "scales and zeros of Half"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            torch._weight_int4pack_mm(*arguments)


@pytest.mark.parametrize(
    ("dtype", "rows", "by_lines"),
    [
        (torch.float8_e4m3fn, 40, True),
        (torch.float8_e5m2, 1, False),
        pytest.param(torch.float8_e4m3fnuz, 40, False, marks=slow),
        pytest.param(torch.float8_e5m2fnuz, 3, True, marks=slow),
    ],
)
def test_scaled_mm(both_plans, dtype, rows, by_lines):
    left, right = whole(rows, 80).to(dtype), whole(144, 80, seed=1).to(dtype).T
    shapes = [(rows, 1), (1, 144)] if by_lines else [(), ()]
    scales = [2 ** whole(*shape) for shape in shapes]
    check(partial(torch._scaled_mm, out_dtype=F32), left, right, *scales, whole(144))


@pytest.mark.once
def test_scaled_mm_refuses_scales_of_other_shapes():
    x, scale = torch.ones(4, 4, device="vk").to(torch.float8_e5m2), torch.ones(4, device="vk")
    with pytest.raises(RuntimeError, match="expected float32 scales"):
        torch._scaled_mm(x, x, scale, scale)
