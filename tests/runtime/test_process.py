"""Start-up, settings, forks and exit: what needs a process of its own."""

import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
import torch
from launching import python
from support import needs_fork, run_python

from torch_vk._build import PACKAGE, library_folder

pytestmark = pytest.mark.once


def output_of(script, **environment):
    finished = run_python(script, **environment)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout + finished.stderr


def test_without_a_driver_the_import_works_and_first_use_says_what_to_install():
    script = """
assert not torch.vk.is_available() and torch.vk.device_count() == 0
torch.manual_seed(0)
torch.ones(2, requires_grad=True).sum().backward()
torch.ones(1, device="vk")
"""
    finished = run_python(script, VK_DRIVER_FILES="/no/such/driver.json")
    assert "Install the Vulkan loader and your GPU's driver" in finished.stderr.splitlines()[-1]


@pytest.mark.skipif(sys.platform == "win32", reason="signals differ")
def test_a_host_read_of_device_memory_faults():
    script = """
import ctypes
x = torch.ones(4, device="vk")
print(x.sum().item(), flush=True)
ctypes.c_float.from_address(x.data_ptr()).value
"""
    finished = run_python(script)
    assert finished.stdout == "4.0\n"
    assert -finished.returncode in (signal.SIGSEGV, signal.SIGBUS)


def test_settings_as_people_type_them(tmp_path):
    script = """
import os
assert not torch.vk.is_initialized()
try:
    torch.ones(1, device="vk")
except RuntimeError as error:
    print(error)
os.environ["TORCH_VK_DISABLE"] = " Float64, INT64,"
(torch.ones(1, device="vk") + 1).item()
print(torch.vk.get_device_capability())
"""
    folders = {"TORCH_VK_CACHE": f" {tmp_path}/cache ", "TORCH_VK_DUMP": f"{tmp_path}/a dump, 田中"}
    output = output_of(script, TORCH_VK_DISABLE="float46", TORCH_VK_SELF_CHECK="", **folders)
    assert "TORCH_VK_DISABLE: unknown value 'float46'; choose from float64, int64," in output
    assert "'has_fp64': False" in output
    assert "'has_int64': False" in output
    assert output.count("software renderer") == ("'type': 'cpu'" in output)
    assert {path.suffix for path in (tmp_path / "a dump, 田中").glob("add-*")} == {".glsl", ".spv"}
    assert any((tmp_path / "cache").iterdir())


@needs_fork
def test_a_forked_child_is_told_to_use_spawn_and_exit_waits_for_work_in_flight():
    script = """
import os, sys
x = torch.ones(300, 300, device="vk")
if os.fork() == 0:
    try:
        x + 1
    except RuntimeError as error:
        print(error)
    del x
    sys.exit()
assert os.wait()[1] == 0
for _ in range(20):
    x = x @ x
"""
    assert "'spawn'" in output_of(script)


def test_the_library_for_this_pytorch_is_picked_or_the_error_says_how_to_rebuild(tmp_path):
    for name in ("2.11", "2.14", "2.14-xpu"):
        (tmp_path / "_libraries" / name).mkdir(parents=True)
    assert library_folder("2.14.1+cu130", False, tmp_path).name == "2.14"
    assert library_folder("2.14.0+xpu", True, tmp_path).name == "2.14-xpu"
    with pytest.raises(
        ImportError, match=r"2\.11, 2\.14, 2\.14-xpu, but 2\.11-xpu is installed.*pip install"
    ):
        library_folder("2.11.0", True, tmp_path)


@pytest.mark.skipif("SWIFTSHADER_ICD" not in os.environ, reason="needs a driver that is one file")
@pytest.mark.parametrize("system_has_one", [False, True])
def test_a_driver_in_the_package_serves_a_system_without_one(tmp_path, system_has_one):
    package = shutil.copytree(PACKAGE, tmp_path / "田中" / "torch_vk")
    (package / "_driver").mkdir()
    shutil.copy(Path(os.environ["SWIFTSHADER_ICD"]).with_name("libvk_swiftshader.so"), package / "_driver")
    script = """
import torch, torch_vk
print(torch.vk.get_device_name(), torch.arange(5.0, device="vk").double().sum().item())
"""
    settings = {} if system_has_one else {"VK_DRIVER_FILES": "/no/such/driver.json"}
    printed = python("-c", script, cwd=package.parent, **settings).stdout
    assert (torch.vk.get_device_name() if system_has_one else "SwiftShader") in printed and "10.0" in printed
