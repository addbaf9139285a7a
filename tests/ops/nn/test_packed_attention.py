"""varlen_attn and jagged attention against attention on each sequence, in float64 on the CPU."""

import inspect
import itertools

import pytest
import torch
import torch.nn.functional as F
from support import assert_same, sample
from torch.nn.attention.varlen import varlen_attn

pytestmark = pytest.mark.once
F16, BF16, F32, F64 = torch.float16, torch.bfloat16, torch.float32, torch.float64
TOLERANCES = {F16: 4e-3, BF16: 3e-2, F32: 2e-5, F64: 1e-12}  # of a result's largest magnitude
QUERIES, KEYS = [3, 0, 140, 1, 64, 5], [9, 4, 150, 70, 64, 0]
takes_groups = pytest.mark.skipif(
    "enable_gqa" not in inspect.signature(varlen_attn).parameters, reason="this PyTorch has no such argument"
)


def starts_of(lengths, dtype=torch.int32):
    return torch.tensor([0, *itertools.accumulate(lengths)], dtype=dtype, device="vk")


def one_by_one(query, key, value, window, queries=QUERIES, keys=KEYS):
    parts = []
    for q, k, v in zip(query.split(queries), key.split(keys), value.split(keys), strict=True):
        ahead = torch.arange(len(k)) - torch.arange(len(q))[:, None] - (len(k) - len(q))
        sees = ((window[0] < 0) | (ahead >= -window[0])) & ((window[1] < 0) | (ahead <= window[1]))
        k, v = (it.repeat_interleave(q.size(1) // it.size(1), 1) for it in (k, v))
        scores = torch.einsum("qhf,khf->hqk", q, k) / q.size(2) ** 0.5
        weights = torch._safe_softmax(scores.where(sees, -torch.inf), -1)
        parts.append(torch.einsum("hqk,khf->qhf", weights, v))
    return torch.cat(parts)


def compare(dtype, window, key_heads=4, attend=varlen_attn):
    shapes = (sum(QUERIES), 4, 24), *[(sum(KEYS), key_heads, 24)] * 2, (sum(QUERIES), 4, 24)
    *tensors, grad = (sample(*it, dtype=dtype, seed=seed) / 2 for seed, it in enumerate(shapes))
    leaves = [it.double().requires_grad_() for it in tensors]
    out = one_by_one(*leaves, window)
    expected = out.detach(), *torch.autograd.grad(out, leaves, grad.double())
    leaves = [it.detach().to("vk").requires_grad_() for it in tensors]
    options = {"window_size": window} | ({} if key_heads == 4 else {"enable_gqa": True})
    out = attend(*leaves, starts_of(QUERIES), starts_of(KEYS), max(QUERIES), max(KEYS), **options)
    for mine, theirs in zip((out, *torch.autograd.grad(out, leaves, grad.to("vk"))), expected, strict=True):
        assert_same(mine.double(), theirs, rtol=0, atol=TOLERANCES[dtype] * theirs.abs().max().item())


@pytest.mark.parametrize("window", [(-1, -1), (-1, 0), (70, 3)])
def test_windows(window):
    compare(F32, window)


@takes_groups
@pytest.mark.parametrize(
    ("dtype", "window"),
    [(F32, (5, -1))]
    + [pytest.param(*it, marks=pytest.mark.slow) for it in [(F16, (-1, 0)), (BF16, (10, 0))]],
)
def test_grouped_heads_on_a_gpu(gpu_plan, dtype, window):
    compare(dtype, window, key_heads=2)


@pytest.mark.core
def test_float64():
    compare(F64, (-1, 0))


def test_compiled():
    compare(F32, (-1, 0), attend=torch.compile(varlen_attn, fullgraph=True))


@takes_groups
def test_a_paged_cache():
    query, key, value = sample(3, 2, 8), sample(5, 4, 2, 8, seed=1), sample(5, 4, 2, 8, seed=2)
    pages, used = torch.tensor([[3, 0], [1, 4]], dtype=torch.int32), [7, 2]
    packed = (
        torch.cat([it[own].flatten(0, 1)[:n] for own, n in zip(pages, used, strict=True)])
        for it in (key, value)
    )
    cache = {"block_table": pages.to("vk"), "seqused_k": torch.tensor(used, dtype=torch.int32, device="vk")}
    out = varlen_attn(query.to("vk"), key.to("vk"), value.to("vk"), starts_of([1, 2]), None, 2, 7, **cache)
    assert_same(out, one_by_one(query, *packed, (-1, -1), [1, 2], used))


@pytest.mark.parametrize(
    ("lengths", "most", "cause"), [([4, 9], 9, "within their tensor"), ([4, 6], 5, "longer than")]
)
def test_bad_lengths_raise(lengths, most, cause):
    ones = torch.ones(10, 1, 8, device="vk")
    with pytest.raises(RuntimeError, match=cause):
        varlen_attn(ones, ones, ones, starts_of(lengths), starts_of(lengths), most, most).cpu()


def attend_jagged(values, lengths, **options):
    starts = starts_of(lengths, torch.int64)
    rows = (torch.nested.nested_tensor_from_jagged(it, starts).transpose(1, 2) for it in values)
    return F.scaled_dot_product_attention(*rows, **options).transpose(1, 2).values()


def test_jagged_dropout_drops_the_same_weights_both_ways():
    def attend(*values):
        torch.manual_seed(0)
        return attend_jagged(values, [3, 11], dropout_p=0.4, is_causal=True)

    leaves = [sample(14, 2, 2, dtype=F64, seed=seed).to("vk").requires_grad_() for seed in range(3)]
    assert not torch.allclose(attend(*leaves), attend_jagged(leaves, [3, 11], is_causal=True))
    assert torch.autograd.gradcheck(attend, leaves, fast_mode=True)


def test_jagged_tensors_are_not_padded():
    lengths = [1000] + [1] * 500
    leaves = [torch.ones(sum(lengths), 1, 16, device="vk", requires_grad=True) for _ in range(3)]
    torch.vk.reset_peak_memory_stats()
    before = torch.vk.memory_allocated()
    attend_jagged(leaves, lengths).sum().backward()
    assert torch.vk.max_memory_allocated() - before < 20 * leaves[0].nbytes


def test_jagged_attention_compiles():
    def attend(rows):
        return F.scaled_dot_product_attention(*[rows.transpose(1, 2)] * 3).transpose(1, 2).values()

    values = sample(9, 2, 8).to("vk").requires_grad_()
    rows = torch.nested.nested_tensor_from_jagged(values, starts_of([4, 5], torch.int64), max_seqlen=5)
    results = [it(rows) for it in (torch.compile(attend), attend)]
    assert_same(*((it, *torch.autograd.grad(it.sum(), values, retain_graph=True)) for it in results))
