"""Under a driver that misbehaves (tests/layer), a program gets the right answer or a clear error."""

import os
from functools import partial
from pathlib import Path

import pytest
import torch
from support import run_python, slow_but

pytestmark = pytest.mark.once

# The work takes several batches, and long enough to be waited for.
WORK = """
import os
x = torch.arange(2**20, device="vk")
torch.vk.synchronize()
os.environ["MISBEHAVIOUR"] = {way!r}
for _ in range(20):
    x += 1
    torch.vk.Event().record()
print(torch.equal(x.cpu(), torch.arange(2**20) + 20))
"""

FILL_MEMORY = """
kept = []
try:
    while True:
        kept.append(torch.full((2**22,), len(kept), dtype=torch.int32, device="vk"))
except torch.OutOfMemoryError as error:
    print(16 * len(kept), [it[-1].item() for it in kept] == list(range(len(kept))), error)
"""

PRODUCTS = """
import warnings
from torch.nn.functional import scaled_dot_product_attention as attend
x = (torch.arange(40 * 48).view(1, 1, 40, 48) % 5 - 2).half()
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    for run in [{order}]:
        print(torch.allclose(run(x.to("vk")).cpu(), run(x), atol=1e-2))
print(sum("matrix units failed its check" in str(it.message) for it in caught))
"""
PRODUCT, ATTENTION = "lambda x: x @ x.mT", "lambda x: attend(x / 4, x / 4, x)"


@pytest.fixture
def misbehaving(tmp_path):
    if "MISBEHAVING_LAYER" not in os.environ or "llvmpipe" not in torch.vk.get_device_name():
        pytest.skip("needs lavapipe, and the layer's folder in MISBEHAVING_LAYER")

    def run(script, way="", **environment):
        defaults = {
            "VK_LAYER_PATH": os.environ["MISBEHAVING_LAYER"],
            "VK_INSTANCE_LAYERS": "VK_LAYER_misbehaving",
            "TORCH_VK_CACHE": str(tmp_path),
            "TORCH_VK_SELF_CHECK": None,
        }
        done = run_python(script, MISBEHAVIOUR=way, **defaults | environment)
        return done.stdout.strip() if done.returncode == 0 else done.stdout + done.stderr

    return run


@pytest.fixture
def wrong_products(misbehaving, gpu_plan):
    if "float16" not in torch.vk.get_device_capability()["matrix_units"]:
        pytest.skip("the device has no matrix units")
    return lambda *order, **more: misbehaving(
        PRODUCTS.format(order=", ".join(order)), "wrong_products", **more
    )


def test_early_wakeups_change_nothing(misbehaving):
    assert misbehaving(WORK.format(way="early_wakeups")) == "True"


@pytest.mark.parametrize(
    ("way", "cause"), [("runaway_counter", "never given"), ("dropped_batch", "dropped work")]
)
def test_lost_work_is_an_error(misbehaving, way, cause):
    printed = misbehaving(WORK.format(way=way))
    assert "the device was lost" in printed and cause in printed
    assert not printed.startswith(("True", "False"))


@pytest.mark.parametrize(
    ("way", "least", "most"),
    [("small_heap", 64, 96), pytest.param("split_heaps", 384, 480, marks=pytest.mark.slow)],
)
def test_memory_ends_with_the_budgets_of_the_heaps_that_serve(misbehaving, way, least, most):
    mebibytes, intact, message = misbehaving(FILL_MEMORY, way).split(maxsplit=2)
    assert least <= int(mebibytes) <= most
    assert intact == "True" and "out of memory" in message


def test_failed_allocations_leave_the_device_usable(misbehaving):
    script = """
import os, pytest
x = torch.ones(3, device="vk")
os.environ["MISBEHAVIOUR"] = "failed_allocations"
with pytest.raises(torch.OutOfMemoryError, match="the driver has no more"):
    torch.ones(2**24, device="vk")
del os.environ["MISBEHAVIOUR"]
print((x + torch.ones(2**24, device="vk")[:3]).tolist())
"""
    assert misbehaving(script) == "[2.0, 2.0, 2.0]"


def test_a_device_with_too_few_threads_is_refused_with_the_reason(misbehaving):
    assert "lacks workgroups of 256 threads" in misbehaving('torch.ones(1, device="vk")', "few_threads")


def test_a_tall_panel_takes_a_launch_a_column_where_long_loops_are_cut(misbehaving):
    """In one launch, a thread would pass the 65535 loop rounds after which that driver stops it."""
    script = """
panel = torch.randn(200, 32, generator=torch.Generator().manual_seed(0))
moved = panel.to("vk")
before = torch.vk.launch_count()
factors = torch.linalg.lu_factor_ex(moved).LU
launches = torch.vk.launch_count() - before
print(launches >= 32, torch.allclose(factors.cpu(), torch.linalg.lu_factor(panel).LU, atol=1e-4))
"""
    assert misbehaving(script, "as_old_lavapipe") == "True True"


@pytest.mark.parametrize(
    "order", [(PRODUCT, ATTENTION), pytest.param((ATTENTION, PRODUCT), marks=pytest.mark.slow)]
)
def test_wrong_matrix_units_are_switched_off_with_one_warning(wrong_products, order):
    assert wrong_products(*order).split() == ["True", "True", "1"]


def test_the_check_can_be_skipped(wrong_products):
    assert wrong_products(PRODUCT, TORCH_VK_SELF_CHECK="0").split() == ["False", "0"]


UNALIGNED = """
import warnings
from torch.nn.functional import scaled_dot_product_attention as attend
x = (torch.arange(40 * 50).view(1, 1, 40, 50) % 7 - 3.0)[..., :{width}]
run = {work}
moved = (torch.arange(40 * 50, device="vk").view(1, 1, 40, 50) % 7 - 3.0)[..., :{width}]
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    print(torch.allclose(run(moved).cpu(), run(x), atol=1e-4))
print(sum("failed its check" in str(it.message) for it in caught))
"""


@pytest.mark.parametrize(
    ("work", "width"),
    [(PRODUCT, 50)]
    + [
        pytest.param(*it, marks=pytest.mark.slow)
        for it in [
            (PRODUCT, 48),
            ("lambda x: x[..., :2, :] @ x.mT", 50),
            ("lambda x: attend(x, x, x, scale=0.01)", 48),
        ]
    ],
)
def test_the_check_runs_the_loads_that_the_operands_need(misbehaving, gpu_plan, work, width):
    run = partial(misbehaving, UNALIGNED.format(work=work, width=width), "wrong_unaligned_loads")
    assert run(TORCH_VK_SELF_CHECK="0").split() == ["False", "0"], "the fault was not planted"
    assert run().split() == ["True", "1"]


def test_a_candidate_that_the_driver_refuses_loses_the_race(misbehaving, gpu_plan):
    script = """
import math, warnings
warnings.filterwarnings("error", ".*failed its check")
torch_vk._C.tune_in_full()
x = torch.arange(416 * 416.0).view(416, 416) % 7 - 3
right = torch.equal((x.to("vk") @ x.to("vk")).cpu(), x @ x)
[(_, seconds)] = torch_vk._C.take_timings()
print(right, math.inf in seconds, min(seconds) < math.inf)
"""
    printed = misbehaving(script, "refuses_small_tiles", TORCH_VK_TUNE=None)
    assert "planted" in printed and "True True True" in printed


@pytest.mark.parametrize("disabled", slow_but(["float64", "float64,int64"], "float64"))
def test_metals_forms_give_the_same_bits_and_precise_comes_back(misbehaving, disabled, tmp_path):
    """lavapipe reorders what is not `precise`, and would lose the small terms."""
    script = """
from torch_vk.check import same_bits
terms = torch.tensor([1e8, *[1.0] * 64, -1e8], device="vk")
print(same_bits.differing("vk"), terms.sum().item())
"""
    dump = tmp_path / "dump"
    assert misbehaving(script, "as_moltenvk", TORCH_VK_DISABLE=disabled, TORCH_VK_DUMP=str(dump)) == "[] 64.0"
    form = "HALVES" if "int64" in disabled else "INT64"
    assert f"#define WIDE_PRODUCT_IN_{form} 1" in next(dump.glob("sum*.glsl")).read_text()


def test_metal_loads_what_is_aligned_only_to_a_word_by_words(misbehaving, tmp_path):
    script = """
x = torch.arange(32 * 50.0).view(32, 50) % 7
print(torch.equal((x.to("vk") @ x.to("vk").T).cpu(), x @ x.T))
"""
    settings = {"TORCH_VK_PLAN": "gpu", "TORCH_VK_DUMP": str(tmp_path / "dump")}
    assert misbehaving(script, "as_moltenvk", **settings) == "True"
    source = next((tmp_path / "dump").glob("mm-tiled*.glsl")).read_text()
    assert "#define ASSUMES_ALIGNED_VECTORS 1" in source and "= load_words_" in source


def test_metal_gets_each_profiled_kernel_in_a_submission_of_its_own(misbehaving):
    script = """
x = torch.ones(4, device="vk")
with torch.profiler.profile():
    before = torch.vk.stats()["submissions"]
    for _ in range(10):
        x += 1
    print(torch.vk.stats()["submissions"] - before >= 9, x.tolist())
"""
    assert misbehaving(script, "as_moltenvk") == "True [11.0, 11.0, 11.0, 11.0]"


def test_a_driver_that_hides_its_subgroup_sizes_may_have_narrow_ones(misbehaving):
    script = """
print(torch.vk.get_device_capability()["sub_group_sizes"][0], torch.ones(4, 999, device="vk").sum(1).tolist())
"""
    assert misbehaving(script, "hides_subgroup_sizes", TORCH_VK_PLAN="gpu") == f"4 {[999.0] * 4}"


@pytest.mark.slow
def test_the_forms_for_few_registers_give_the_cpus_answers(misbehaving):
    script = """
from torch.nn.functional import scaled_dot_product_attention as attend
torch.manual_seed(0)
torch_vk._C.set_test_settings(as_if_large=True)
for dtype in (torch.float32, torch.float64):
    x, w = torch.randn(2, 2, 70, 40, dtype=dtype), torch.randn(40, 90, dtype=dtype)
    for run in (lambda x, w: attend(x, x, x, is_causal=True), torch.matmul, lambda x, w: x[0, 0, :11] @ w):
        results = []
        for device in ("cpu", "vk"):
            leaf = x.to(device, copy=True).requires_grad_()
            out = run(leaf, w.to(device))
            results.append([it.cpu() for it in (out, *torch.autograd.grad(out.sin().sum(), leaf))])
        torch.testing.assert_close(*results, rtol=1e-4, atol=1e-3 if dtype == torch.float32 else 1e-10)
print("agree")
"""
    assert misbehaving(script, "as_intel", TORCH_VK_PLAN="gpu", TORCH_VK_SELF_CHECK="0") == "agree"


def test_a_backward_pass_on_another_accelerator_names_its_remedy():
    script = """
torch_vk._patches.backward_errors.explain()
def as_on_cuda(grad):
    raise RuntimeError("opt_ready_stream && opt_parent_stream INTERNAL ASSERT FAILED")
x = torch.ones(1, requires_grad=True)
x.register_hook(as_on_cuda)
x.sum().backward()
"""
    assert "in a process that does not import torch_vk" in run_python(script).stderr


OVERLAP = """
side, main = torch.vk.Stream(), torch.vk.current_stream()
source, x = torch.ones(1000).pin_memory(), torch.ones(1000, device="vk")
y = x + 1
with torch.vk.stream(side):
    moved = source.to("vk", non_blocking=True)
print(side.query(), end=" ")
side.synchronize()
print(main.query(), end=" ")
with torch.vk.stream(side):
    moved.copy_(source, non_blocking=True)
print(y.mean().item(), side.query())
"""
SIDE_STREAM_TESTS = """
import runpy, sys
sys.path.insert(0, {tests!r})
tests = [it for name, it in runpy.run_path({file!r}).items() if name.startswith("test_")]
for test in tests:
    test()
print(len(tests) > 5)
"""


def test_copies_and_kernels_wait_only_for_what_they_conflict_with(misbehaving):
    assert misbehaving(OVERLAP, "held_queues") == "False False 2.0 False"


@pytest.mark.parametrize("disabled", slow_but(["", "unified_memory", "copy_queue"], "unified_memory"))
def test_side_streams_keep_their_order_on_held_queues(misbehaving, disabled):
    here = Path(__file__).parent
    script = SIDE_STREAM_TESTS.format(tests=str(here.parent), file=str(here / "test_side_streams.py"))
    assert misbehaving(script, "held_queues", TORCH_VK_DISABLE=disabled) == "True"
