"""`python -m torch_vk`, called within this process."""

import json
import os
import sys

import pytest
import torch

from torch_vk import __main__ as command_line
from torch_vk.check import report, self_check


def main(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["torch_vk", *arguments])
    return command_line.main()


@pytest.mark.core
def test_the_report_describes_the_device(monkeypatch, capsys):
    if os.environ.get("TORCH_VK_SELF_CHECK") == "0":
        # A trusted driver may really flush subnormals, and the report is right to say so.
        monkeypatch.setattr(
            self_check, "CHECKS", [it for it in self_check.CHECKS if "subnormal" not in it[0]]
        )
    assert main(monkeypatch, "--json") == 0
    facts = json.loads(capsys.readouterr().out)
    device = facts["devices"][0]
    assert facts["versions"]["PyTorch"] == torch.__version__
    assert device["name"] == torch.vk.get_device_name()
    assert (device["dtypes"]["float64"] == "emulated") == ("float64" in device["emulated"])
    assert bool(facts["advice"]) == (device["type"] == "cpu")
    assert f"vk:0 {device['name']}" in report.as_text(facts) and "passed all" in report.as_text(facts)


def test_the_report_shows_a_wrong_answer(monkeypatch, capsys):
    monkeypatch.setattr(self_check, "CHECKS", [("sum", torch.float32, lambda x: x + x.is_vk, 1e-6)])
    assert main(monkeypatch) == 1
    assert "float32 sum: 561 of 561 values differ" in capsys.readouterr().out


@pytest.mark.parametrize(("arguments", "message"), [([], "name a script"), (["absent.py"], "no such file")])
def test_run_needs_a_program(monkeypatch, capsys, arguments, message):
    with pytest.raises(SystemExit):
        main(monkeypatch, "run", *arguments)
    assert message in capsys.readouterr().err
