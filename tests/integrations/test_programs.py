"""What needs a process of its own: unmodified programs, two devices and two ranks."""

import json
import os
import socket
import sys
from pathlib import Path

import pytest
from launching import PROGRAMS, REDIRECTED, python, two_ranks
from support import slow_but

pytestmark = pytest.mark.once


def test_the_report_gives_advice_when_there_is_no_driver(tmp_path):
    # Programs for the CPU must go on working there too.
    script = """
import runpy, torch, torch_vk
with torch.profiler.profile():
    torch.ones(2, requires_grad=True).sum().backward()
runpy.run_module("torch_vk", run_name="__main__")
"""
    done = python("-c", script, status=1, VK_DRIVER_FILES=str(tmp_path / "absent.json"))
    assert "no Vulkan device was found" in done.stdout and "VK_DRIVER_FILES is set" in done.stdout
    assert "Traceback" not in done.stderr


def test_run_puts_a_cuda_script_on_the_device():
    done = python(*REDIRECTED, PROGRAMS / "written_for_cuda.py", "-m", "--json", "-h")
    assert json.loads(done.stdout) == {"arguments": ["-m", "--json", "-h"], "devices": ["vk"]}


@pytest.mark.parametrize("imports", slow_but(["torch", "torch_vk, torch"], "torch"))
def test_redirection_reaches_commands(imports, tmp_path):
    child = f"import {imports}; print(torch.ones(1, device='cuda').device, torch.backends.mps.is_available())"
    (tmp_path / "launcher.py").write_text(
        f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])"
    )
    assert python(*REDIRECTED, tmp_path / "launcher.py").stdout.strip() == "vk:0 True"


def test_the_entry_points_do_nothing_unasked():
    script = """
import sys, torch, torch_vk_plugins
torch_vk_plugins.for_bitsandbytes()
assert "torch_vk" not in sys.modules
"""
    python("-c", script)


def test_memory_has_statistics_before_its_first_block():
    script = "import torch; print(torch.cuda.memory_stats(0)['reserved_bytes.all.current'])"
    assert python("-c", script, TORCH_VK_REDIRECT="1").stdout.strip() == "0"


@pytest.mark.slow
def test_run_a_module_that_compiles_and_spawns():
    done = python(*REDIRECTED, "-m", "written_for_cuda", "--thorough", cwd=PROGRAMS)
    assert json.loads(done.stdout) == {"arguments": ["--thorough"], "devices": ["vk"]}


@pytest.mark.slow
def test_redirection_holds_in_compiled_functions():
    python(*REDIRECTED, PROGRAMS / "compiled_for_cuda.py")


@pytest.mark.slow
def test_run_keeps_the_exit_status_and_lists_fallbacks(tmp_path):
    (tmp_path / "neighbour.py").write_text(
        "import torch\n"
        "library = torch.library.Library('mine', 'DEF')\n"
        "library.define('twice(Tensor x) -> Tensor')\n"
        "library.impl('twice', lambda x: 2 * x, 'CPU')\n"
    )
    (tmp_path / "script.py").write_text(
        "import neighbour, torch\nprint(torch.ops.mine.twice(torch.ones(1).cuda()))\nraise SystemExit(3)"
    )
    done = python(*REDIRECTED, tmp_path / "script.py", status=3, TORCH_VK_FALLBACK="silent")
    assert done.stdout.strip() == "tensor([2.], device='vk:0')"
    assert done.stderr.split()[-2:] == ["1", "mine::twice"]


def test_two_devices():
    swiftshader = os.environ.get("SWIFTSHADER_ICD")
    lavapipe = next(Path(sys.prefix).glob("share/vulkan/icd.d/lvp_icd*.json"), None)
    if not swiftshader or not lavapipe:
        pytest.skip("needs lavapipe in the environment, and SwiftShader's file in SWIFTSHADER_ICD")
    python(PROGRAMS / "two_devices.py", VK_DRIVER_FILES=f"{lavapipe}{os.pathsep}{swiftshader}")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("launcher", "backend"),
    [
        pytest.param([], [], id="default"),
        pytest.param([], ["gloo"], id="gloo"),
        pytest.param(REDIRECTED, ["nccl"], id="redirected"),
        pytest.param(REDIRECTED, ["cuda:nccl,cpu:gloo"], id="redirected_pair"),
    ],
)
def test_two_ranks_end_with_the_weights_of_one_process(launcher, backend, tmp_path):
    done = two_ranks(
        tmp_path, *launcher, PROGRAMS / "data_parallel.py", (tmp_path / "ranks").as_uri(), *backend
    )
    assert "rank 0 agrees" in done.stdout and "rank 1 agrees" in done.stdout


def test_each_name_of_cuda_mps_and_amp_works_or_is_refused():
    python(*REDIRECTED, PROGRAMS / "cuda_surface.py")


def test_a_cpu_program_passes_after_the_import_and_starts_no_device():
    python(PROGRAMS / "cpu_only.py", "everyday", *(["forks"] if hasattr(os, "fork") else []))


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["--without-import"]])
def test_larger_cpu_programs_pass_with_and_without_the_import(options):
    python(
        PROGRAMS / "cpu_only.py",
        "compiling",
        "distributed",
        *options,
        GLOO_SOCKET_IFNAME=socket.if_indextoname(1),
    )
