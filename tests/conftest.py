"""Every test runs with fallbacks forbidden, kernel keys verified, and validation messages fatal."""

import os
import tempfile
from pathlib import Path

import pytest
import torch

import torch_vk

os.environ["TORCH_VK_FALLBACK"] = "error"
torch.set_num_threads(1)


@pytest.fixture(scope="session")
def validation_log():
    """Where the validation layer writes, if VK_INSTANCE_LAYERS has turned it on."""
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        path = Path(folder, "validation.log")
        with patch.context() as while_starting:
            while_starting.setenv("VK_KHRONOS_VALIDATION_LOG_FILENAME", str(path))
            while_starting.setenv("VK_KHRONOS_VALIDATION_REPORT_FLAGS", "error,warn")
            torch.vk.init()
        assert path.exists() or "validation" not in os.environ.get("VK_INSTANCE_LAYERS", "")
        path.touch()
        with path.open() as log:
            yield log


@pytest.fixture(autouse=True)
def clean_device(validation_log):
    torch_vk._C.set_test_settings()
    yield
    torch.vk.synchronize()
    assert not validation_log.read()


@pytest.fixture(params=["as_planned", "plan_for_gpu", "wide_indices"])
def every_plan(request, clean_device):
    """Runs a test also with a GPU's work split, and with 64-bit indices."""
    if request.param != "as_planned":
        torch_vk._C.set_test_settings(**{request.param: True})
