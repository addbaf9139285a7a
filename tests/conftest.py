"""Every test runs with fallbacks forbidden, kernel keys verified, and validation messages fatal."""

import collections
import os
import tempfile
import zlib
from pathlib import Path

import pytest
import torch

import torch_vk

os.environ["TORCH_VK_FALLBACK"] = "error"
os.environ["TORCH_VK_TUNE"] = "0"
torch.set_num_threads(1)

SLOW_SHARDS = 48


def pytest_addoption(parser):
    parser.addoption(
        "--round",
        type=int,
        help="picks a shard of the slow tests, and a case of each test function that has only slow ones",
    )


def pytest_collection_modifyitems(config, items):
    if (number := config.getoption("round")) is None:
        return
    functions = collections.defaultdict(list)
    for item in items:
        functions[item.path, item.originalname].append(item)
    picked = {it for it in items if not it.get_closest_marker("slow")}
    picked |= {cases[number % len(cases)] for cases in functions.values() if picked.isdisjoint(cases)}
    items[:] = [
        it for it in items if it in picked or (zlib.crc32(it.nodeid.encode()) + number) % SLOW_SHARDS == 0
    ]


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


@pytest.fixture
def configure(clean_device, monkeypatch):
    """Sets TORCH_VK_* variables by their upper-case names, and the tests' own switches by theirs."""
    switches = {}

    def change(**named):
        for name, value in named.items():
            if name.isupper():
                monkeypatch.setenv(f"TORCH_VK_{name}", str(value))
            else:
                switches[name] = value
        torch_vk._C.set_test_settings(**switches)

    return change


@pytest.fixture
def gpu_plan(configure):
    configure(PLAN="gpu")


@pytest.fixture(params=["software", "gpu"])
def both_plans(request, configure):
    configure(PLAN=request.param)


@pytest.fixture(params=[{}, {"PLAN": "gpu"}, {"wide_indices": True}], ids=["as_planned", "gpu", "wide"])
def every_plan(request, configure):
    """Runs a test also with a GPU's kernels, and with 64-bit indices."""
    configure(**request.param)
