"""flex_attention against dense attention in float64 on the CPU."""

import pytest
import torch
from support import assert_same, check, kernels_of, sample, slow_but
from torch.nn.attention.flex_attention import AuxRequest, BlockMask, create_block_mask, flex_attention

pytestmark = [pytest.mark.once, pytest.mark.filterwarnings("ignore:flex_attention called without")]
F16, BF16, F32, F64 = torch.float16, torch.bfloat16, torch.float32, torch.float64
TOLERANCES = {F16: 4e-3, BF16: 3e-2, F32: 2e-5, F64: 1e-12}  # of a result's largest magnitude
HEADS, QUERIES, KEYS = 4, 150, 203


def causal(b, h, q, k):
    return q >= k


def unchanged(score, b, h, q, k):
    return score


def documents(device):
    numbers = (torch.arange(KEYS, device=device) + 20) // 45
    return lambda b, h, q, k: numbers[q] == numbers[k]


def prefixes(device):
    lengths = torch.tensor([70, 3], device=device)
    return lambda b, h, q, k: (k < lengths[b]) | (q >= k)


# Each gives a score function of the learned table, and a mask function on a device.
FORMS = {
    "causal": (None, lambda _: causal),
    "window": (None, lambda _: lambda b, h, q, k: (q - k).abs() <= 20),
    "document": (None, documents),
    "prefix": (None, prefixes),
    "alibi": (
        lambda _: lambda s, b, h, q, k: s + torch.exp2(-(h + 1.0).to(s.dtype)) * (k - q),
        lambda _: causal,
    ),
    "soft cap": (lambda _: lambda s, b, h, q, k: 3 * torch.tanh(s / 3), None),
    "learned bias": (lambda table: lambda s, b, h, q, k: s + table[h, q - k], lambda _: causal),
    "learned twice": (
        lambda table: lambda s, b, h, q, k: s * table.exp()[h][0] + table[h][k] * table[0, q],
        None,
    ),
    "by head": (None, lambda _: lambda b, h, q, k: (k // 50 == h) & (q % 7 != 0)),
}


def densely(query, key, value, score_mod, mask_mod):
    key, value = (it.repeat_interleave(query.size(1) // it.size(1), 1) for it in (key, value))
    scores = query @ key.mT / query.size(3) ** 0.5
    places = torch.meshgrid(*map(torch.arange, scores.shape), indexing="ij")
    scores = score_mod(scores, *places).where(mask_mod(*places), -torch.inf)
    return torch._safe_softmax(scores, -1) @ value, scores


def assert_near(actual, expected, dtype):
    for mine, theirs in zip(actual, expected, strict=True):
        assert (mine is None) == (theirs is None)
        if mine is not None:
            assert_same(mine.double(), theirs, rtol=0, atol=TOLERANCES[dtype] * theirs.abs().max().item())


def compare(form, dtype, *, queries=QUERIES, key_heads=2, block=64, width=24):
    make_score, make_mask = FORMS[form]
    shapes = (2, HEADS, queries, width), (2, key_heads, KEYS, width), (2, key_heads, KEYS, 16), (HEADS, KEYS)
    tensors = [sample(*it, dtype=dtype, seed=seed) / 2 for seed, it in enumerate(shapes)]
    tensors[3] = tensors[3].to(torch.promote_types(dtype, F32))
    grad = sample(2, HEADS, queries, 16, dtype=dtype, seed=9)

    leaves = [it.double().requires_grad_() for it in tensors]
    score_mod = make_score(leaves[3]) if make_score else unchanged
    if form == "learned twice":  # chained indices mean something else on whole tensors
        table = leaves[3]
        score_mod = lambda s, b, h, q, k: s * table.exp()[h, 0] + table[h, k] * table[0, q]  # noqa: E731
    out = densely(*leaves[:3], score_mod, make_mask("cpu") if make_mask else lambda b, h, q, k: q >= 0)[0]
    expected = out.detach(), *torch.autograd.grad(out, leaves, grad.double(), allow_unused=True)

    leaves = [it.detach().to("vk").requires_grad_() for it in tensors]
    heads = HEADS if form == "by head" else None
    mask = make_mask and create_block_mask(make_mask("vk"), 2, heads, queries, KEYS, "vk", block)
    attend = torch.compile(flex_attention, fullgraph=True)
    arguments = *leaves[:3], make_score and make_score(leaves[3]), mask, None, True
    out = attend(*arguments)
    assert out.dtype == dtype
    assert_near([out, *torch.autograd.grad(out, leaves, grad.to("vk"), allow_unused=True)], expected, dtype)
    return kernels_of(lambda: attend(*arguments))


@pytest.mark.parametrize("form", slow_but(FORMS, "document", "alibi", "learned bias"))
def test_forms_and_their_gradients(form):
    assert not any("mm" in it for it in compare(form, F32))


@pytest.mark.parametrize(
    ("form", "dtype"),
    [("document", F32)]
    + [
        pytest.param(*it, marks=pytest.mark.slow)
        for it in [("alibi", F16), ("learned bias", BF16), ("soft cap", F16)]
    ],
)
def test_on_a_gpu(gpu_plan, form, dtype):
    on_units = dtype != F32 and bool(torch.vk.get_device_capability()["matrix_units"])
    assert any("on_units" in it for it in compare(form, dtype, block=128)) == on_units


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dtype", TOLERANCES)
def test_every_form_in_every_dtype_on_a_gpu(gpu_plan, form, dtype):
    compare(form, dtype)


@pytest.mark.core
def test_float64():
    compare("alibi", F64, queries=20, width=4)


@pytest.mark.parametrize(("queries", "block"), [(1, 128), (37, (24, 40))])
def test_decoding_and_odd_blocks(gpu_plan, queries, block):
    compare("prefix", F32, queries=queries, block=block, key_heads=1)


def test_the_logsumexp_and_the_largest_scores():
    def some_rows(b, h, q, k):
        return (q > 2) & (q >= k)

    def attend(query, key, value):
        if query.is_cpu:
            scores = densely(query, key.expand(2, -1, -1, -1), value, unchanged, some_rows)[1]
            return (
                scores[:, :, 3:].logsumexp(-1),
                scores[:, :, :3].amax(-1).detach(),
                scores.amax(-1).detach(),
            )
        mask = create_block_mask(some_rows, 2, None, 9, 9, "vk")
        wanted = AuxRequest(lse=True, max_scores=True)
        _, aux = torch.compile(flex_attention)(query, key, value.detach(), block_mask=mask, return_aux=wanted)
        return aux.lse[:, :, 3:], aux.lse[:, :, :3].detach(), aux.max_scores

    value = sample(1, 2, 9, 8, dtype=F64, seed=2)
    vectors = sample(2, 2, 9, 8, dtype=F64), sample(1, 2, 9, 8, dtype=F64, seed=1)
    check(lambda *it: attend(*it, value.to(it[0].device)), *vectors, grad=True)


def test_lengths_and_captured_numbers_may_change():
    attend = torch.compile(flex_attention, dynamic=True, fullgraph=True)
    for keys, start in ((20, 5), (33, 11), (70, 60)):
        vectors = [sample(2, 2, length, 8, seed=length) for length in (3, keys, keys)]

        def recent(score, b, h, q, k, start=start):
            return torch.where(q + start >= k, score - (start + 1) / 64 * k, -torch.inf)

        expected = densely(*vectors, recent, lambda b, h, q, k: q >= 0)[0]
        assert_same(attend(*(it.to("vk") for it in vectors), recent), expected)


def test_coordinates_do_not_overflow():
    def scattered(score, b, h, q, k):
        return score + (q * 2**31 + k) % 7

    vectors = [sample(1, 1, 9, 8, seed=seed) for seed in range(3)]
    expected = densely(*vectors, scattered, lambda b, h, q, k: q >= 0)[0]
    assert_same(torch.compile(flex_attention)(*(it.to("vk") for it in vectors), scattered), expected)


@pytest.mark.parametrize("compiles", [False, True])
def test_a_function_of_whole_rows_runs_unfused(compiles):
    def attend(query, key, value):
        places = sample(12, 3, dtype=F64).to(query.device)
        if query.is_cpu:
            bias = (places[:, None] * places).sum(-1)
            return densely(
                query, key, value, lambda s, b, h, q, k: s + bias[q, k], lambda b, h, q, k: q >= 0
            )[0]
        call = torch.compile(flex_attention) if compiles else flex_attention
        return call(query, key, value, lambda s, b, h, q, k: s + (places[q] * places[k]).sum())

    tensors = [sample(2, 2, 12, 16, dtype=F64, seed=seed) for seed in range(3)]
    check(attend, *tensors, grad=True)


def test_a_bad_index_raises():
    table, zeros = torch.zeros(5, device="vk"), torch.zeros(1, 1, 9, 8, device="vk")
    with pytest.raises(IndexError):
        torch.compile(flex_attention)(zeros, zeros, zeros, lambda s, b, h, q, k: s + table[k]).cpu()


@pytest.mark.parametrize("full", [False, True])
def test_only_the_blocks_that_a_mask_lists_are_read(full):
    counts = torch.tensor([[[1, 1, 0]]], dtype=torch.int32, device="vk")
    blocks = torch.tensor([[[[0, 1, 2], [1, 0, 2], [0, 1, 2]]]], dtype=torch.int32, device="vk")
    # Two blocks of 128 queries see their own keys. A full block does not ask the mask function.
    lists = (counts * 0, blocks, counts, blocks) if full else (counts, blocks)
    mask = BlockMask.from_kv_blocks(*lists, mask_mod=lambda b, h, q, k: k < (0 if full else 256))
    # Work on any other block would meet a NaN.
    levels = (
        torch.tensor([1, 2, torch.nan], device="vk").repeat_interleave(128)[:, None].expand(2, 2, 384, 16)
    )
    query, key, value = leaves = [it.clone().requires_grad_() for it in (levels * 0, levels * 0, levels)]
    out = torch.compile(flex_attention)(query, key, value, block_mask=mask)
    assert_same(out, levels.nan_to_num())
    grads = torch.autograd.grad(out, leaves, levels)
    assert_same(grads, (torch.zeros_like(out), torch.zeros_like(out), levels.nan_to_num()))


def test_memory_grows_with_the_length():
    def peak_for(length):
        leaves = [torch.ones(1, 1, length, 16, device="vk", requires_grad=True) for _ in range(3)]
        mask = create_block_mask(lambda b, h, q, k: (q - k).abs() < 32, None, None, length, length, "vk")
        attend = torch.compile(flex_attention, dynamic=False)
        attend(*leaves, block_mask=mask)
        torch.vk.reset_peak_memory_stats()
        before = torch.vk.memory_allocated()
        torch.autograd.grad(attend(*leaves, block_mask=mask).sum(), leaves)
        return torch.vk.max_memory_allocated() - before

    assert peak_for(4096) <= 4.1 * peak_for(1024) < 4096**2


def test_autocast_gives_eager_modes_dtype():
    vectors = [sample(1, 2, 9, 8, seed=seed).to("vk") for seed in range(3)]
    with torch.autocast("vk", F16):
        eager, compiled = flex_attention(*vectors), torch.compile(flex_attention)(*vectors)
    assert eager.dtype == compiled.dtype == F16
    assert_same(compiled, eager, atol=4e-3, rtol=0)
