"""Users' kernels in Triton."""

import copy
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl
import triton_cases
from launching import python, snippets_of
from support import assert_same, kernels_of, launches_of, sample, submissions_of
from tiny import DEVICE, language_model, sentences
from triton.language.extra import libdevice

from torch_vk._C import kernels


@pytest.fixture(scope="session")
def interpreted(tmp_path_factory):
    path = tmp_path_factory.mktemp("triton") / "results.pt"
    python(triton_cases.__file__, path, TRITON_INTERPRET="1", TORCH_VK_REDIRECT="0")
    return torch.load(path)


@pytest.mark.parametrize("name", triton_cases.CASES)
def test_against_the_interpreter(name, interpreted, both_plans):
    wide_atomics = name == "atomic_sums-float64" and not kernels.traits(0)["atomic64"]
    if wide_atomics:
        with pytest.raises(NotImplementedError, match="64-bit atomics"):
            triton_cases.CASES[name](DEVICE)
    else:
        rounds_twice = {"rtol": 2e-3, "atol": 1e-3} if name.startswith("attention") else {}
        assert_same(triton_cases.CASES[name](DEVICE), interpreted[name], **rounds_twice)


@triton.jit
def add(x, y, out, n, BLOCK: tl.constexpr = 64):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, at < n) + tl.load(y + at, at < n), at < n)


def added(x, y):
    out = torch.empty_like(x)
    add[(triton.cdiv(x.numel(), 64),)](x, y, out, x.numel())
    return out


@triton.jit
def special(x, out, NAME: tl.constexpr):
    at = tl.arange(0, 64)
    tl.store(out + at, getattr(libdevice, NAME)(tl.load(x + at)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", "tanh expm1 log1p asin erfc erfinv lgamma rsqrt trunc isnan".split())
def test_libdevice(name, dtype):
    x = sample(64, dtype=dtype)
    out = torch.empty_like(x, device=DEVICE)
    special[(1,)](x.to(DEVICE), out, name)
    assert_same(out, getattr(torch, name)(x).to(dtype))


def test_bfloat16_rounds_each_result(both_plans):
    x, y = sample(2, 300, dtype=torch.bfloat16)
    assert_same(added(x.to(DEVICE), y.to(DEVICE)), x + y, exact=True)


def test_autotune_and_heuristics():
    configs = [triton.Config({"BLOCK": it}, num_warps=it // 32) for it in (64, 256)]
    tuned = triton.autotune(configs, key=[], restore_value=["out"])(
        triton.heuristics({"n": lambda arguments: arguments["x"].numel()})(add)
    )
    x = sample(300).to(DEVICE)
    tuned[lambda it: (triton.cdiv(300, it["BLOCK"]),)](x, x, x)
    assert_same(x, 2 * sample(300))


def test_a_call_is_one_launch_in_order_and_in_the_profiler():
    x = sample(300)
    assert launches_of(added, x, x) == 1
    assert [it.split("-")[0] for it in kernels_of(added, x, x)] == ["vk::add"]
    total = x.to(DEVICE)
    for _ in range(5):
        total = added(total, total * 2).flip(0)
    assert_same(total, 243 * x.flip(0))


def test_a_graph_replays_it():
    x = torch.ones(100, device=DEVICE)
    with torch.vk.graph(graph := torch.vk.Graph()):
        out = added(x, x) + 1
    x.fill_(3)
    graph.replay()
    assert out.unique().tolist() == [7]


def test_a_long_launch_is_split(both_plans):
    @triton.jit
    def count_up(out, rounds):
        row = tl.program_id(1) * tl.num_programs(0) + tl.program_id(0)
        at = row * 64 + tl.arange(0, 64)
        total = tl.load(out + at)
        for number in range(rounds):
            total += at ^ number
        tl.store(out + at, total)

    out, rounds = torch.zeros(1 << 14, dtype=torch.int32, device=DEVICE), 1 << 13
    assert submissions_of(count_up[(32, 8)], out, rounds) > 1
    assert_same(out, sum(torch.arange(1 << 14, dtype=torch.int32) ^ it for it in range(rounds)))


@pytest.mark.parametrize("shift", [-1, 37, 1 << 40])
@pytest.mark.parametrize("reads", [True, False])
def test_an_access_outside_the_storage_touches_nothing(shift, reads, both_plans):
    @triton.jit
    def copy_shifted(source, target, before, after):
        tl.store(target + after + tl.arange(0, 64), tl.load(source + before + tl.arange(0, 64)))

    tensors = [torch.full((100,), it, device=DEVICE) for it in range(4)]
    with pytest.raises(IndexError):
        copy_shifted[(1,)](tensors[1], tensors[2], *((shift, 0) if reads else (0, shift)))
        tensors[2].cpu()
    assert [tensors[it].unique().item() for it in (0, 1, 3)] == [0, 1, 3]


def test_refusals_name_the_cause():
    @triton.jit
    def assembled(x):
        tl.store(x, tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [tl.load(x)], tl.int32, True, 1))

    x = torch.zeros(1, dtype=torch.int32, device=DEVICE)
    line = assembled.fn.__code__.co_firstlineno + 2
    with pytest.raises(NotImplementedError, match=f"Inline assembly.*{Path(__file__).name}:{line}"):
        assembled[(1,)](x)
    with pytest.raises(NotImplementedError, match=f"block of 1048576 elements.*{Path(__file__).name}"):
        add[(1,)](x, x, x, 1, 1 << 20)
    with pytest.raises(ValueError, match="y is on cpu"):
        add[(1,)](x, x.cpu(), x, 1)


@pytest.mark.parametrize("options", [{}, {"dynamic": True}, {"mode": "reduce-overhead"}], ids=str)
def test_inside_a_compiled_function(options):
    torch.compiler.reset()
    compiled = torch.compile(lambda x: added(x.sin(), x * 2).cos() + 1, fullgraph=True, **options)
    for size in (100, 100, 100, 300):
        x = sample(size, seed=size)
        assert_same(compiled(x.to(DEVICE)), (x.sin() + x * 2).cos() + 1)


def test_the_manual_s_operator(tmp_path):
    script = tmp_path / "page.py"  # Triton reads a kernel's source from its file
    script.write_text(snippets_of("docs/custom-kernels.md"))
    python(script)


def test_a_llama_trains_with_liger_kernels():
    from liger_kernel.transformers import LigerCrossEntropyLoss, LigerRMSNorm, LigerSwiGLUMLP
    from liger_kernel.transformers.rope import liger_rotary_pos_emb
    from transformers.models.llama import modeling_llama

    def losses(model, criterion, tokens):
        optimizer, found = torch.optim.SGD(model.parameters(), lr=0.1), []
        for _ in range(4):
            optimizer.zero_grad()
            loss = criterion(model(tokens).logits[:, :-1].flatten(0, 1), tokens[:, 1:].flatten())
            found.append(loss.item())
            loss.backward()
            optimizer.step()
        return torch.tensor(found)

    plain = language_model()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(modeling_llama, "LlamaRMSNorm", LigerRMSNorm)
        patch.setattr(modeling_llama, "LlamaMLP", LigerSwiGLUMLP)
        patch.setattr(modeling_llama, "apply_rotary_pos_emb", liger_rotary_pos_emb)
        patched = language_model()
        patched.load_state_dict(copy.deepcopy(plain.state_dict()))
        actual = losses(patched.to(DEVICE), LigerCrossEntropyLoss(), sentences().to(DEVICE))
    expected = losses(plain, torch.nn.CrossEntropyLoss(), sentences())
    assert expected[-1] < expected[0]
    assert_same(actual, expected, rtol=1e-4, atol=0)


@pytest.mark.parametrize("first, second", [("triton", "torch_vk"), ("torch_vk", "triton")])
def test_neither_imports_the_other(first, second):
    python("-c", f"import sys, {first}; assert {second!r} not in sys.modules", TORCH_VK_REDIRECT="0")
