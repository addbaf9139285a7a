"""The kernels of real GPUs' matrix units and packed dot products, on stand-ins in plain GLSL."""

from pathlib import Path

import pytest
import torch
from launching import python
from support import run_python

pytestmark = pytest.mark.once
slow = pytest.mark.slow
HERE = Path(__file__).parent

PRELUDE = f"""
import sys, warnings
sys.path.insert(0, {str(HERE.parent)!r})
from support import assert_same, kernels_of, sample, whole
warnings.filterwarnings("error", ".*failed its check")
"""


@pytest.fixture
def settings(tmp_path, gpu_plan):
    if "float16" not in torch.vk.get_device_capability()["matrix_units"]:
        pytest.skip("the stand-ins need a device with every feature")
    return {"TORCH_VK_PLAN": "gpu", "TORCH_VK_SELF_CHECK": "1", "TORCH_VK_CACHE": str(tmp_path)}


@pytest.fixture
def on(settings):
    def run(stand_in, script, **more):
        done = run_python(PRELUDE + script, TORCH_VK_STAND_IN=stand_in, **settings | more)
        assert done.returncode == 0, done.stderr
        return done.stdout.split()

    return run


@slow
def test_units_that_round_like_rdna3_pass_the_check(on):
    script = """
left, right = whole(40, 64).half(), whole(64, 48, seed=1).half()
for dtype in (torch.float16, torch.bfloat16):
    a, b = left.to(dtype), right.to(dtype)
    product = (a.to("vk") @ b.to("vk")).cpu()
    assert_same(product, a @ b, rtol=0, atol=1e-3)
    print(not torch.equal(product, a @ b), any("on_units" in it for it in kernels_of(torch.mm, a, b)))
"""
    assert on("rdna3_rounding", script) == ["True"] * 4, "the rounding must show, and the units stay on"


def test_packed_dot_products_take_both_kinds_of_half(on):
    script = """
for dtype in (torch.float16, torch.bfloat16):
    a, b = whole(40, 75, dtype=dtype), whole(75, 48, dtype=dtype, seed=1)
    assert_same(a.to("vk") @ b.to("vk"), a @ b, exact=True)
    print(any("packed_matmul" in it for it in kernels_of(torch.mm, a, b)))
"""
    assert on("rdna2", script) == ["True"] * 2


@slow
@pytest.mark.parametrize(("stand_in", "by_residues"), [("rdna3", True), ("xe2", False)])
def test_native_float64_goes_by_residues_only_where_it_is_known_to_be_slow(on, stand_in, by_residues):
    script = """
torch_vk._C.set_test_settings(as_if_large=True)
a, b = sample(36, 40, dtype=torch.float64), sample(40, 34, dtype=torch.float64, seed=1)
print(not torch.vk.get_device_capability()["emulated"])
a[0] *= 1e200
a[1, 2] = torch.inf
assert_same(a.to("vk") @ b.to("vk"), a @ b)
print(any("on_units" in it for it in kernels_of(torch.mm, a, b)))
"""
    # lavapipe's own doubles do not pass the self-check.
    assert on(stand_in, script, TORCH_VK_SELF_CHECK="0") == ["True", str(by_residues)]


@slow
@pytest.mark.parametrize("stand_in", ["rdna3", "xe2"])
def test_int8_units(on, stand_in):
    script = """
a, b = sample(40, 72, dtype=torch.int8), sample(72, 48, dtype=torch.int8, seed=1)
assert_same(torch._int_mm(a.to("vk"), b.to("vk")), a.int() @ b.int(), exact=True)
print(any("on_units" in it for it in kernels_of(torch._int_mm, a, b)))
"""
    assert on(stand_in, script) == ["True"]


@slow
def test_both_sizes_of_subgroup_give_the_same_bits(on):
    script = """
x = sample(1, 2, 70, 32, dtype=torch.bfloat16).to("vk")
results = []
for candidate in (0, 1):
    torch_vk._C.set_test_settings(candidate=candidate)
    results.append(torch.nn.functional.scaled_dot_product_attention(x, x, x))
assert_same(*results, exact=True)
expected = torch.nn.functional.scaled_dot_product_attention(*[x.cpu()] * 3)
assert_same(results[0], expected, rtol=0.02, atol=0.02)
"""
    assert on("rdna3", script) == []


@slow
@pytest.mark.parametrize("stand_in", ["rdna2", "rdna3", "rdna3_rounding", "xe2"])
def test_half_precision(settings, stand_in):
    arguments = ["-m", "", "-k", "not up_to_32", HERE / "test_half_precision.py"]
    python("-m", "pytest", *arguments, TORCH_VK_STAND_IN=stand_in, **settings)


@slow
@pytest.mark.parametrize("stand_in", ["rdna2", "rdna3", "xe2"])
def test_candidates_and_segments(settings, stand_in):
    arguments = ["-m", "", "-k", "units or scaled", HERE / "test_candidates.py"]
    python("-m", "pytest", *arguments, TORCH_VK_STAND_IN=stand_in, **settings | {"TORCH_VK_SELF_CHECK": "0"})


@slow
@pytest.mark.parametrize("stand_in", ["rdna3", "xe2"])
def test_no_kernel_has_a_hazard(settings, stand_in):
    arguments = ["-m", "", "-k", "units", HERE / "test_sanitizer.py"]
    python("-m", "pytest", *arguments, TORCH_VK_STAND_IN=stand_in, **settings | {"TORCH_VK_SELF_CHECK": "0"})
