"""Emulated float64 does not depend on the driver."""

import os

import pytest
import torch
from support import run_python

from torch_vk.check import same_bits

WORK = """
from torch_vk.check.same_bits import arguments, checksum
x = arguments().to("vk")
functions = "expm1 sin atan sinh asinh erf lgamma digamma sigmoid i0 sum".split()
results = [getattr(x, name)() for name in functions] + [x.abs().log1p(), (x / 16).erfinv(), x.softmax(0)]
inputs, weight = x.view(64, 64) / 4, x.flip(0).view(64, 64).requires_grad_()
optimizer = torch.optim.Adam([weight], lr=0.01)
for _ in range(5):
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy((inputs @ weight).tanh(), torch.arange(64, device="vk")).backward()
    optimizer.step()
print([checksum(result.detach()) for result in [*results, weight, x.view(2, -1).T @ x.view(2, -1)]])
"""


@pytest.mark.core
def test_the_known_checksums():
    if "float64" not in torch.vk.get_device_capability()["emulated"]:
        pytest.skip("this device's float64 is its own")
    assert same_bits.differing("vk") == []


@pytest.mark.slow
def test_two_drivers_agree_through_a_short_training():
    if "SWIFTSHADER_ICD" not in os.environ:
        pytest.skip("needs SwiftShader's file in SWIFTSHADER_ICD")
    first = run_python(WORK, TORCH_VK_DISABLE="float64", TORCH_VK_PLAN="software")
    second = run_python(WORK, VK_DRIVER_FILES=os.environ["SWIFTSHADER_ICD"], TORCH_VK_PLAN="software")
    assert first.returncode == 0, first.stderr
    assert first.stdout == second.stdout
