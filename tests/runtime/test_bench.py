"""`python -m torch_vk bench`."""

import json
import re
import sys
from dataclasses import replace

import pytest
import torch

from torch_vk import __main__ as command_line
from torch_vk.bench import cases, run
from torch_vk.bench.peer import Peer
from torch_vk.bench.processes import measure_peer

pytestmark = pytest.mark.once

BY_NAME = {case.name: case for case in cases.CASES}


def bench(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["torch_vk", "bench", *arguments])
    return command_line.main()


@pytest.mark.slow
def test_a_row_has_its_time_and_its_share_of_the_peak(monkeypatch, capsys, tmp_path):
    assert bench(monkeypatch, "Llama token bfloat16", "--out", str(tmp_path)) == 0
    printed = capsys.readouterr().out
    assert re.search(
        r"^\| Llama token bfloat16 \| .* tokens/s .* \| 1.0 \| \d+% of bandwidth \|$", printed, re.M
    )
    saved = json.loads((tmp_path / "results.json").read_text())
    assert list(saved["rows"]) == ["copy", "sum", "Llama token bfloat16"]
    row, weights = saved["rows"]["Llama token bfloat16"]["vk"], cases.SIZES[saved["sizes"]].llama.bytes_read()
    assert row["share"] == pytest.approx(weights / row["seconds"] / saved["peaks"]["bandwidth"])


def test_the_peer_has_no_vk_device():
    result = measure_peer(sys.executable, "torch_vk", "vk", "software", [BY_NAME["copy"]])["copy"]
    assert "device type at start of device string: vk" in result["error"]


def test_rows_that_lack_something_are_left_out(capsys, tmp_path):
    lacking = replace(BY_NAME["add"], needs=("torch", "absent_package", tmp_path / "examples" / "absent.py"))
    assert run.runnable([lacking, BY_NAME["copy"]], {"has_fp64": True}) == [BY_NAME["copy"]]
    assert "add (needs absent_package and a checkout's examples/)" in capsys.readouterr().out


def test_a_wrong_result_has_no_time():
    peer = {"seconds": 1.0, "sample": torch.ones(4)}
    assert run.judged(BY_NAME["add"], peer | {"seconds": 2.0}, peer) == {"seconds": 2.0, "ratio": 2.0}
    assert list(run.judged(BY_NAME["add"], peer | {"sample": torch.zeros(4)}, peer)) == ["error"]


@pytest.mark.parametrize(
    ("device", "name", "shared"),
    [("cuda", "AMD Radeon RX 7900 XTX", True), ("cuda", "NVIDIA H100", False), ("cpu", "x86_64", False)],
)
def test_only_a_peer_on_the_same_hardware_sets_a_peak(device, name, shared):
    vk = {"type": "discrete", "name": "AMD Radeon RX 7900 XTX (RADV NAVI31)"}
    assert Peer(device, device, name).shares_hardware_with(vk) == shared


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["("], "unterminated"),
        (["--chart"], "needs --out"),
        (["--torchvulkan", "absent/python"], "no such program"),
        (["absent row"], "No row matches"),
    ],
)
def test_bad_arguments_are_explained(monkeypatch, capsys, arguments, message):
    with pytest.raises(SystemExit) as stopped:
        bench(monkeypatch, *arguments)
    assert message in capsys.readouterr().err + str(stopped.value)
