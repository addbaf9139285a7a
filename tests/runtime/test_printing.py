"""Printing needs no patch to PyTorch, and a program can ask what the hardware has."""

import os
import re

import pytest
import torch
from support import DTYPES, sample

pytestmark = pytest.mark.core

SAMPLES = {str(dtype): sample(2, 3, dtype=dtype) for dtype in DTYPES} | {
    "whole numbers": torch.arange(4.0),
    "scientific": torch.tensor([1e-7, 3e9]),
    "not finite": torch.tensor([float("nan"), -float("inf")]),
    "summarised": sample(40, 50),
    "scalar": torch.tensor(2.5),
    "conjugate": sample(2, dtype=torch.complex64).conj(),
}


@pytest.mark.parametrize("tensor", SAMPLES.values(), ids=SAMPLES)
def test_tensors_print_as_on_the_cpu(tensor):
    shown = repr(tensor.to("vk"))
    assert re.sub(r",\s+device='vk:0'", "", shown).split() == repr(tensor).split()


def test_the_capability_dict_describes_the_device():
    capability = torch.vk.get_device_capability()
    assert capability["name"] == torch.vk.get_device_name() == torch.vk.get_device_properties(0).name
    assert capability["total_memory"] > 0
    assert capability["max_work_group_size"] >= 128
    assert capability.keys() >= {"vendor", "driver", "type", "has_fp16", "has_atomic64", "sub_group_sizes"}
    assert capability["has_fp64"] or "float64" in capability["emulated"]
    assert capability["has_int64"] or "int64" in capability["emulated"]
    if os.environ.get("TORCH_VK_DISABLE") == "all":
        assert not any(value for key, value in capability.items() if key.startswith("has_"))
    assert set(DTYPES) <= torch.accelerator.get_device_capability()["supported_dtypes"]
