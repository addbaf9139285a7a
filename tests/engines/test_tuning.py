"""Timing of candidates. What a process has found out stays, so each test starts one."""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from support import run_python

from torch_vk import __main__ as command_line
from torch_vk import tune

pytestmark = pytest.mark.once

HEAVY_PRODUCT = """
import json
generator = torch.Generator().manual_seed(0)
x, w, earlier = (torch.randn(*shape, generator=generator) for shape in [(1, 1024), (1024, 1024), (1, 1024)])
result = earlier.to("vk").addmm_(x.to("vk"), w.to("vk").T).cpu()
torch.testing.assert_close(result, earlier.addmm(x, w.T), rtol=1e-4, atol=1e-4)
print(json.dumps([torch_vk._C.take_timings(), torch.vk.launch_count(), result.tolist()]))
"""


@pytest.fixture
def on_a_gpus_plan(tmp_path):
    def run(script, **environment):
        settings = {"TORCH_VK_TUNE": None, "TORCH_VK_SELF_CHECK": None, **environment}
        done = run_python(script, TORCH_VK_PLAN="gpu", TORCH_VK_CACHE=str(tmp_path), **settings)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.mark.slow
def test_the_first_heavy_use_is_timed_and_later_processes_take_its_winner(on_a_gpus_plan):
    runs = [json.loads(on_a_gpus_plan(HEAVY_PRODUCT, TORCH_VK_TUNE=tunes)) for tunes in ("0", None, None)]
    assert [len(timings) for timings, _, _ in runs] == [0, 1, 0]
    assert all(seconds > 0 for seconds in runs[1][0][0][1])
    assert runs[0][1:] == runs[1][1:] == runs[2][1:], "trials changed the launch count or the result"


def test_findings_are_saved_under_a_digest_that_follows_every_source(tmp_path):
    script, digests = Path(__file__).parents[2] / "cmake" / "digest_sources.cmake", set()
    for changed in ("csrc/tune/candidates.h", "shaders/kernels/memory.glsl", "csrc/tune/candidates.h"):
        (tmp_path / changed).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / changed).write_text(str(len(digests)))
        subprocess.run(
            ["cmake", f"-DROOT={tmp_path}", f"-DOUTPUT={tmp_path / 'out'}", "-P", script], check=True
        )
        digests.add((tmp_path / "out").read_text())
    assert len(digests) == 3


def test_a_long_sum_is_checked_in_runs_and_in_segments(on_a_gpus_plan, tmp_path):
    script = """
torch_vk._C.set_test_settings(short_segments=True)
x = torch.ones(40, 4200, device="vk")
print((x @ x.T).unique().item())
"""
    assert on_a_gpus_plan(script, TORCH_VK_DUMP=str(tmp_path / "dump")).split() == ["4200.0"]
    # The product itself is cut into parts that need neither.
    kernels = [it.read_text() for it in (tmp_path / "dump").glob("mm-tiled_matmul*.glsl")]
    assert any("return;" in text.partition("void run() {")[2] for text in kernels)


@pytest.mark.parametrize("plan", ["gpu", "software"])
def test_the_plan_is_reported(configure, plan):
    configure(PLAN=plan)
    assert torch.vk.get_device_capability()["plan"] == plan


@pytest.mark.parametrize(("plan", "message"), [("gpu", "timed 2 kernels"), ("software", "nothing to tune")])
def test_the_command(configure, monkeypatch, capsys, plan, message):
    configure(PLAN=plan)
    monkeypatch.setattr(
        tune, "workloads", lambda: [("linear", partial(tune.linear, torch.float32, 1, 1024, 1024))]
    )
    monkeypatch.setattr(sys, "argv", ["torch_vk", "tune"])
    assert command_line.main() == 0
    assert message in capsys.readouterr().out
