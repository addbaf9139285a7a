"""Timing changes speed, never bits: all candidates of a kernel give the same result, however it is cut."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from support import assert_same, sample

import torch_vk

slow = pytest.mark.slow
F16, BF16, F32 = torch.float16, torch.bfloat16, torch.float32


def product(dtype, rows, depth, columns, transposed=True):
    right = sample(columns, depth, dtype=dtype, seed=1).T
    return torch.mm, sample(rows, depth, dtype=dtype), right if transposed else right.contiguous()


def convolution(dtype):
    return partial(F.conv2d, padding=1), sample(2, 16, 9, 10, dtype=dtype), sample(24, 16, 3, 3, dtype=dtype)


def attention(dtype, width, backward, heads=1, queries=150, keys=150):
    def run(*tensors):
        leaves = [tensor.detach().requires_grad_(backward) for tensor in tensors]
        out = F.scaled_dot_product_attention(*leaves, is_causal=queries == keys)
        return out, torch.autograd.grad(out, leaves, out) if backward else ()

    lengths = enumerate([queries, keys, keys])
    return run, *(sample(1, heads, length, width, dtype=dtype, seed=seed) for seed, length in lengths)


def case(name, work, *marks):
    return pytest.param(work, id=name, marks=marks)


@pytest.mark.once
@pytest.mark.parametrize(
    "work",
    [
        case("tiles", partial(product, F32, 70, 300, 136)),
        case("tiles in runs", partial(product, F32, 36, 70000, 40), slow),
        case("tiles of doubles", partial(product, torch.float64, 40, 100, 56)),
        case("matrix units", partial(product, F16, 70, 304, 136, transposed=False), slow),
        case("bfloat16 on matrix units", partial(product, BF16, 70, 304, 136, transposed=False), slow),
        case("thin, in two tiles", partial(product, F32, 21, 600, 100), slow),
        case("thin along k", partial(product, F32, 2, 2100, 100)),
        case("thin across k", partial(product, F16, 3, 2100, 104, transposed=False), slow),
        case("convolution", partial(convolution, F32), slow),
        case("attention", partial(attention, F32, 80, backward=False)),
        case("attention's gradients", partial(attention, F32, 80, backward=True), slow),
        case("attention on matrix units", partial(attention, F16, 160, backward=True), slow),
        case("bfloat16 attention on matrix units", partial(attention, BF16, 32, backward=True), slow),
    ],
)
def test_all_candidates_agree_exactly(configure, work):
    function, *tensors = work()
    if tensors[0].dtype == torch.float64 and "float64" in torch.vk.get_device_capability()["emulated"]:
        pytest.skip("emulated doubles are not multiplied in tiles")
    moved = [tensor.to("vk") for tensor in tensors]
    torch_vk._C.take_candidate_count()
    configure(PLAN="gpu", candidate=0)
    results = [function(*moved)]
    for candidate in range(1, torch_vk._C.take_candidate_count()):
        configure(candidate=candidate)
        results.append(function(*moved))
    assert len(results) > 1
    for result in results[1:]:
        assert_same(result, results[0], exact=True)
    assert_same(results[0], function(*tensors), rtol=1e-2, atol=1e-2)


@pytest.mark.once
@pytest.mark.parametrize(
    "work",
    [
        pytest.param(partial(product, F32, 40, 1300, 56), id="tiles"),
        pytest.param(partial(product, F32, 36, 140_100, 40), id="tiles in runs"),
        pytest.param(partial(product, F16, 40, 1304, 56), id="matrix units"),
        pytest.param(partial(attention, F32, 8, False, 1024, 2, 600), id="attention"),
        pytest.param(partial(attention, F32, 8, False, 1024, 2, 4200), id="attention in runs", marks=slow),
        pytest.param(partial(attention, F16, 8, True, 256, 9, 600), id="attention on units", marks=slow),
        pytest.param(partial(attention, BF16, 8, False, 256, 33, 600), id="scaled attention", marks=slow),
        pytest.param(partial(attention, F32, 8, True, 256, 600, 600), id="causal", marks=slow),
    ],
)
def test_a_loop_that_is_cut_into_segments_gives_the_same_bits(configure, work):
    function, *tensors = work()
    moved = [tensor.to("vk") for tensor in tensors]
    results, launches = [], []
    for short_segments in (False, True):
        configure(PLAN="gpu", short_segments=short_segments)
        before = torch.vk.launch_count()
        results.append(function(*moved))
        launches.append(torch.vk.launch_count() - before)
    assert launches[1] > launches[0]
    assert_same(*results, exact=True)
