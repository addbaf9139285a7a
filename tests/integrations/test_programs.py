"""What needs a process of its own: unmodified programs, two devices and two ranks."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.once

PROGRAMS = Path(__file__).with_name("programs")


def python(*arguments, status=0, cwd=None, **environment):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(
        command,
        env={**os.environ, **environment},
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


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
    done = python("-m", "torch_vk", "run", PROGRAMS / "written_for_cuda.py", "-m", "--json", "-h")
    assert json.loads(done.stdout) == {"arguments": ["-m", "--json", "-h"], "devices": ["vk"]}


@pytest.mark.slow
def test_run_a_module_that_compiles_and_spawns():
    done = python("-m", "torch_vk", "run", "-m", "written_for_cuda", "--thorough", cwd=PROGRAMS)
    assert json.loads(done.stdout) == {"arguments": ["--thorough"], "devices": ["vk"]}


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
    done = python("-m", "torch_vk", "run", tmp_path / "script.py", status=3, TORCH_VK_FALLBACK="silent")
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
        pytest.param(["-m", "torch_vk", "run"], ["nccl"], id="redirected"),
    ],
)
def test_two_ranks_end_with_the_weights_of_one_process(launcher, backend, tmp_path):
    # The ranks meet through files, so that the only sockets are Gloo's, on loopback.
    meeting = ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", f"--rdzv-endpoint={tmp_path / 'agents'}"]
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1", *meeting]
    program = [*launcher, PROGRAMS / "data_parallel.py", (tmp_path / "ranks").as_uri(), *backend]
    loopback = socket.if_indextoname(1)
    done = python(*torchrun, *program, GLOO_SOCKET_IFNAME=loopback, TORCH_DISABLE_SHARE_RDZV_TCP_STORE="1")
    assert "rank 0 agrees" in done.stdout and "rank 1 agrees" in done.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    "library", ["stable_baselines3", "tianshou", "transformers", "transformers_in_float16", "lightning"]
)
def test_libraries_train_on_the_device_unchanged(library, tmp_path):
    python("-m", "torch_vk", "run", PROGRAMS / "libraries.py", library, cwd=tmp_path, HF_HUB_OFFLINE="1")
