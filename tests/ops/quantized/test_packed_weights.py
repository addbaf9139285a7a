"""Products with packed weights, against the same weights unpacked. tests/integrations/libraries has each
format's own library as the reference."""

import pytest
import torch
import torch.nn.functional as F
from support import assert_same, check, kernels_of, sample, slow_but

from torch_vk.integrations._packed import Packed, make_traceable

F16, BF16, F32, F64 = torch.float16, torch.bfloat16, torch.float32, torch.float64
TOLERANCES = {F16: 2e-3, BF16: 2e-2, F32: 1e-5, F64: 1e-13}  # of the largest result
# A block's weights and bytes, and the upper bytes of its float16.
BLOCKS = {
    "Q4_0": (32, 18, [1]),
    "Q4_1": (32, 20, [1, 3]),
    "Q5_0": (32, 22, [1]),
    "Q5_1": (32, 24, [1, 3]),
    "Q8_0": (32, 34, [1]),
    "Q2_K": (256, 84, [81, 83]),
    "Q3_K": (256, 110, [109]),
    "Q4_K": (256, 144, [1, 3]),
    "Q5_K": (256, 176, [1, 3]),
    "Q6_K": (256, 210, [209]),
    "IQ4_NL": (32, 18, [1]),
    "IQ4_XS": (256, 136, [1]),
    "MXFP4": (32, 17, []),
    "nf4": (16, 8, []),
    "fp4": (16, 8, []),
    "quanto_low": (16, 16, []),
}
slow = pytest.mark.slow


def formats(*quick):
    return pytest.mark.parametrize("name", slow_but(BLOCKS, *quick))


def weights(name, lines, depth, batches=()):
    count, size, exponents = BLOCKS[name]
    shape = *batches, lines, depth // count, size
    blocks = torch.randint(256, shape, generator=torch.Generator().manual_seed(0), dtype=torch.uint8)
    blocks[..., exponents] = 0x14
    if name == "MXFP4":
        blocks[..., 0] = 120 + blocks[..., 0] % 8
    scale_count = {"nf4": 1, "fp4": 1, "quanto_low": 2}.get(name, 0)
    scales = [sample(lines * depth // 32, seed=seed).to("vk") for seed in range(scale_count)]
    return Packed(name, blocks.flatten(-2).to("vk"), scales, 32)


def assert_near(actual, expected, dtype):
    assert actual.dtype == dtype
    assert_same(actual.double(), expected, rtol=0, atol=TOLERANCES[dtype] * expected.abs().max().item())


def compare(name, dtype, rows, lines=45, depth=768):
    packed, x, bias = (
        weights(name, lines, depth),
        sample(rows, depth, dtype=dtype),
        sample(lines, dtype=dtype),
    )
    expected = F.linear(x.double(), packed.unpack(depth, F32).cpu().double(), bias.double())
    assert_near(packed.linear(x.to("vk"), bias.to("vk")), expected, dtype)
    return kernels_of(packed.linear, x)


def test_known_blocks():
    half = torch.tensor([0.5], dtype=F16).view(torch.uint8).tolist()
    block = torch.tensor(
        [half + [low | (15 - low) << 4 for low in range(16)]], dtype=torch.uint8, device="vk"
    )
    expected = (torch.cat([torch.arange(16), torch.arange(15, -1, -1)]) - 8) / 2
    assert_same(Packed("Q4_0", block).unpack(32, F32)[0], expected, exact=True)
    numbers = torch.arange(-128, 128, 8, dtype=torch.int8)
    block = torch.cat([torch.tensor(half, dtype=torch.uint8), numbers.view(torch.uint8)])[None].to("vk")
    assert_same(Packed("Q8_0", block).unpack(32, F16)[0], numbers.half() / 2, exact=True)


@pytest.mark.core
@formats("Q8_0", "Q4_K", "nf4")
def test_one_token_in_each_format(both_plans, name):
    compare(name, F32, 1)


@pytest.mark.once
@formats("Q4_K")
@pytest.mark.parametrize(
    ("dtype", "rows"), [(F16, 40), pytest.param(BF16, 40, marks=slow), (F32, 40), (BF16, 5)]
)
def test_tiles_and_few_tokens(gpu_plan, name, dtype, rows):
    on_units = dtype != F32 and rows > 8 and bool(torch.vk.get_device_capability()["matrix_units"])
    assert any("on_units" in it for it in compare(name, dtype, rows)) == on_units


@pytest.mark.once
@pytest.mark.parametrize("name", ["Q6_K", "nf4"])
@pytest.mark.parametrize("rows", [1, pytest.param(40, marks=slow)])
def test_the_check_of_fast_paths_passes(configure, recwarn, name, rows):
    configure(PLAN="gpu", SELF_CHECK=1)
    assert not any(it.startswith("vk::packed_linear-float16") for it in compare(name, F16, rows))
    assert not [it for it in recwarn if "failed its check" in str(it.message)]


@slow
@pytest.mark.once
@pytest.mark.parametrize("name", ["MXFP4", "nf4"])
def test_odd_sizes_and_wide_indices(configure, name):
    configure(PLAN="gpu", wide_indices=True)
    for dtype, rows, lines in ((F64, 3, 5), (F32, 1, 45), (F32, 700, 2), (F16, 37, 37)):
        compare(name, dtype, rows, lines, depth=96)


def test_rows_that_start_anywhere():
    packed = weights("MXFP4", 6, 32)
    whole = packed.unpack(32, F32)
    assert_same(Packed("MXFP4", packed.codes[1::2]).unpack(32, F32), whole[1::2], exact=True)
    assert_same(packed.unpack(32, F32, torch.tensor([5, 0, 5], device="vk")), whole[[5, 0, 5]], exact=True)
    with pytest.raises(IndexError):
        packed.unpack(32, F32, torch.tensor([6], device="vk")).cpu()
    with pytest.raises(RuntimeError, match="lines of 64 weights in MXFP4"):
        packed.unpack(64, F32)


@pytest.mark.once
@pytest.mark.parametrize("compiles", [False, True])
def test_gradients_pass_through(compiles):
    make_traceable()
    packed = weights("Q4_0", 8, 64)
    dense = packed.unpack(64, F32).cpu()
    linear = torch.compile(packed.linear, fullgraph=True) if compiles else packed.linear
    check(
        lambda x, bias: linear(x, bias) if x.is_vk else F.linear(x, dense, bias),
        sample(2, 3, 64),
        sample(8),
        grad=True,
    )


@pytest.mark.once
@pytest.mark.parametrize("tokens", [1, 50])
def test_experts(both_plans, tokens):
    packed = weights("Q4_0", 24, 64, batches=[5])
    dense = Packed("Q4_0", packed.codes.flatten(0, 1)).unpack(64, F32).cpu().view(5, 24, 64)

    def run(x, chosen):
        return packed.experts(x, chosen) if x.is_vk else torch.einsum("tk,tenk->ten", x, dense[chosen])

    check(run, sample(tokens, 64), sample(tokens, 2, dtype=torch.int64) % 5, grad=True)


@pytest.mark.once
@pytest.mark.parametrize(("recipe", "sizes"), [("TensorWise", [(1,), (1,)]), ("RowWise", [(16, 1), (1, 32)])])
def test_the_public_float8_product(recipe, sizes):
    left, right = (sample(*it).to(torch.float8_e4m3fn) for it in ((16, 48), (32, 48)))
    first, second = (sample(*it, seed=1).abs() for it in sizes)
    kind, bias = getattr(F.ScalingType, recipe), sample(32)
    result = F.scaled_mm(
        left.to("vk"),
        right.to("vk").t(),
        first.to("vk"),
        kind,
        second.to("vk"),
        kind,
        bias=bias.to("vk"),
        output_dtype=F32,
    )
    assert_same(result, (left.float() @ right.float().t()) * first * second + bias)


def test_dequantize_of_plain_tensors():
    check(lambda x: (x.dequantize(), x.half().dequantize()), sample(4, 3), exact=True)
